"""The user's own files, as tables of the store."""
