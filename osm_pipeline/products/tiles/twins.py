"""*Twins* are tiles with the same content, as inside a large polygon. Only the first of them is worked on."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from osm_pipeline._util.arrays import Ints
from osm_pipeline.products.tiles import grid

T = TypeVar("T")


class Twins:
    def __init__(self, contents: Mapping[int, Hashable]) -> None:
        """By ascending tile, all that decides what becomes of it."""
        by_content: dict[Hashable, list[int]] = {}
        for tile, content in contents.items():
            by_content.setdefault(content, []).append(tile)
        self._of_first = {tiles[0]: tiles for tiles in by_content.values()}
        self.firsts: Ints = np.fromiter(self._of_first, np.int64)

    def by_tile(self, results: Mapping[int, T]) -> dict[int, T]:
        """Gives each twin the result of its first, if that has one."""
        spread = {tile: each for first, each in results.items() for tile in self._of_first[first]}
        return dict(sorted(spread.items()))

    def by_slot(self, results: Mapping[int, T]) -> dict[int, T]:
        spread = {
            tile << grid.LAYER_BITS | slot & grid.LAYER_MASK: each
            for slot, each in results.items()
            for tile in self._of_first[slot >> grid.LAYER_BITS]
        }
        return dict(sorted(spread.items()))
