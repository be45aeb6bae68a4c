"""`vector_tiles`: Mapbox Vector Tiles in an MBTiles file.

A *piece* is one feature's encoded part of one tile, and depends on nothing but that feature. A tile is its
pieces in the order of their keys. So features are cut in any grouping, on any machine, and replacing the
pieces of the changed features gives the very bytes that a full build would.
"""
