"""The DuckDB file: its lock, its format, the stored elements and the copy for readers."""
