"""Many sequences of node locations, in flat arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints
from osm_pipeline.model.elements import UNITS_PER_DEGREE


@dataclass(frozen=True)
class Paths:
    offsets: Ints
    units: NDArray[np.int32]  # x, y for each vertex
    found: Flags  # false where the node is missing

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def degrees(self) -> Floats:
        return self.units / UNITS_PER_DEGREE

    @cached_property
    def missing(self) -> Ints:
        """How many nodes each path lacks."""
        paths = np.searchsorted(self.offsets, np.flatnonzero(~self.found), side="right") - 1
        return np.bincount(paths, minlength=len(self))

    def take(self, rows: Ints) -> "Paths":
        return self.slices(self.offsets[rows], self.counts[rows])

    def slices(self, starts: Ints, counts: Ints) -> "Paths":
        vertices = arrays.spans(starts, counts)
        return Paths(arrays.offsets_of(counts), self.units.take(vertices, axis=0), self.found[vertices])

    def runs(self) -> tuple["Paths", Ints]:
        """The stretches between missing nodes that have some length, and the path that each came from."""
        joined = np.zeros(len(self.found) + 1, bool)  # whether a segment arrives at each vertex
        joined[1:-1] = self.found[:-1] & self.found[1:]
        joined[self.offsets] = False
        starts, ends = np.flatnonzero(~joined[:-1] & joined[1:]), np.flatnonzero(joined[:-1] & ~joined[1:])
        if len(starts):
            packed = self.units.view(np.int64).reshape(-1)
            moves = joined[:-1] & arrays.starts_of_runs(packed)
            has_length = np.logical_or.reduceat(moves, starts)
            starts, ends = starts[has_length], ends[has_length]
        counts = ends - starts + 1
        owners = np.searchsorted(self.offsets, starts, side="right") - 1
        return self.slices(starts, counts), owners
