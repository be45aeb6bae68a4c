"""Keeps a store to its region, or to its extract: the clipper, and what it needs to know."""
