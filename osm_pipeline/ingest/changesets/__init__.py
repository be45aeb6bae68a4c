"""The comments and tags of OSM changesets, which arrive apart from their edits."""
