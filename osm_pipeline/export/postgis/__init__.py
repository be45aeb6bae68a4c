"""`sync`: keeps tables in PostGIS equal to those of the published copy."""
