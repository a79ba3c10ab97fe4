"""The one HTTP entrance."""
