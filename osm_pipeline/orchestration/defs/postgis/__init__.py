"""The optional copy in PostGIS."""
