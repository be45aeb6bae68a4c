"""Reads OSM files: extracts and change files."""
