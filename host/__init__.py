"""This machine: the home, logs, keys, secrets and processes."""
