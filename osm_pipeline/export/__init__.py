"""Standard files for other tools, made from the published copy and the tiles."""
