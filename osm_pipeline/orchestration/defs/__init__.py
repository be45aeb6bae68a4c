"""Dagster's definitions, with a folder for each subject. Each module builds its own for one region."""
