"""Takes redacted versions and forgotten names out of the store's tables."""
