"""Definitions, messages and settings: their types and validation."""
