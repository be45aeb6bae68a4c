"""The map: read-only pages over the published copy and the tiles."""
