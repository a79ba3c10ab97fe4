"""The daybreak command."""
