"""The rules of scheduling. Nothing here does I/O or reads a clock."""
