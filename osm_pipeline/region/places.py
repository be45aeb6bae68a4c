"""Where an extract's nodes or ways lie, in scratch files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints
from osm_pipeline._util.mapped_arrays import MappedArray
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.region.zones import boxes_meet
from osm_pipeline.store.boxes import boxes_around

_CHUNK = 1 << 20


class Places:
    """Points, or with a `width` of 4 boxes, in the store's units. Call `finish` before any look-up."""

    def __init__(self, file: Path, width: int) -> None:
        self._width = width
        self._files = MappedArray(file.with_suffix(".keys"), np.int64), MappedArray(file, np.int32)

    def add(self, keys: Ints, units: NDArray[Any]) -> None:
        self._files[0].add(keys)
        self._files[1].add(units)

    def finish(self) -> None:
        """Sorts only what follows the first step back, which for an extract and its later diffs is little."""
        self._keys, self._units = self._files[0].mapped(), self._files[1].mapped().reshape(-1, self._width)
        steps_back = np.append(self._keys[1:] < self._keys[:-1], True)
        self._head = int(steps_back.argmax()) + 1
        order = self._head + np.argsort(self._keys[self._head :], kind="stable")
        self._keys[self._head :], self._units[self._head :] = self._keys[order], self._units[order]

    def around(self, keys: Ints, offsets: Ints) -> Floats:
        """A box in degrees round each run of keys."""
        found, rows = arrays.look_up(keys, self._keys[: self._head])
        rest = np.flatnonzero(~found)
        found[rest], later = arrays.look_up(keys[rest], self._keys[self._head :])
        rows[rest] = self._head + later
        units = self._units.take(rows[found], axis=0)
        return boxes_around(units, arrays.offsets_of(found)[offsets]) / UNITS_PER_DEGREE

    def small_ones(self, within: Floats, largest: float, without: Ints) -> Floats:
        """A corner of each box up to that size, all in degrees. `without` are ascending keys."""
        found = [np.empty((0, 2))]
        for start in range(0, len(self._keys), _CHUNK):
            low, high = np.hsplit(self._units[start : start + _CHUNK] / UNITS_PER_DEGREE, 2)
            rows = np.flatnonzero(
                ((high - low <= largest) & (low > within[:2]) & (high < within[2:])).all(axis=1)
            )
            found.append(low[rows[~arrays.among(self._keys[start + rows], without)]])
        return np.concatenate(found)

    def meeting(self, zone: BaseGeometry) -> Ints:
        found = [arrays.NO_KEYS]
        south, north = (round(side * UNITS_PER_DEGREE) for side in zone.bounds[1::2])
        for start in range(0, len(self._keys), _CHUNK):
            units = self._units[start : start + _CHUNK]
            rows = np.flatnonzero((units[:, 1] <= north + 1) & (units[:, -1] >= south - 1))
            boxes = np.tile(units[rows], 4 // self._width) / UNITS_PER_DEGREE
            found.append(self._keys[start + rows[boxes_meet(zone, boxes)]])
        return np.concatenate(found)
