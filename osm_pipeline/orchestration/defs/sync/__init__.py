"""Keeps tables in PostGIS and in Delta Lake in step with the published copy."""
