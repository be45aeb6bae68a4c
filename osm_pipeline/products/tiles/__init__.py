"""Mapbox Vector Tiles in MBTiles files: `vector_tiles`, and the tilesets that are made from queries.

A *piece* is one row's encoded part of one tile, and depends on nothing but that row. A tile is its pieces in
a fixed order. So rows are cut in any grouping, on any machine, and replacing the pieces of the changed rows
gives the very bytes that a full build would.
"""
