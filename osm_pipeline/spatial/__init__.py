"""Spatial functions for SQL, made from Shapely's, so that nothing has to be downloaded."""
