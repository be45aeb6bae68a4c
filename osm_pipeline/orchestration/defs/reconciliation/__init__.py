"""Checking the table against its history, and repairing it."""
