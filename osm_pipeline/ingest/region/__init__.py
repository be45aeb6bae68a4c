"""Cuts a region out of an extract, and out of each diff."""
