"""The copy loop and one adapter for each protocol. It knows no store or broker."""
