"""Checks on a diff before it commits, and the quarantine for the features that they suspect."""
