"""Plain values that every other package shares: keys, elements and edges."""
