"""Housekeeping, backups and alerts."""
