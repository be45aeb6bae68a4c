"""Reads replication feeds: their state files and diffs, from a folder or over HTTP."""
