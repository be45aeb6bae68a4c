"""Where on the globe the extract lies and how far its ids go, to notice a diff from a wider feed."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, to_numpy
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, type_of
from osm_pipeline.store.elements.packed_tables import is_located
from osm_pipeline.store.live import Store
from osm_pipeline.store.schema import set_metadata

_MARGIN = 0.1  # degrees beyond the extract's box, as far as a provider's own feed may reach


@dataclass
class Extent:
    # A flag for each 1° cell with nodes. Unlike the box, cells cope with islands and the antimeridian.
    cells: Flags = field(default_factory=lambda: np.zeros((360, 181), bool))
    box: Floats = field(default_factory=lambda: np.full(4, np.nan))
    highest_ids: Ints = field(default_factory=lambda: np.zeros(3, np.int64))  # of nodes, ways and relations
    stated_box: list[float] | None = None  # in the extract's header

    @classmethod
    def read(cls, store: Store) -> "Extent":
        cells, box, ids, stated = store.rows(
            "SELECT coverage, extent, highest_ids, stated_box FROM internal.store"
        )[0]
        return cls(cells_in(cells), np.array(box or [np.nan] * 4), np.array(ids), stated)

    def add(self, elements: pa.Table) -> None:
        self._raise_ids(to_numpy(elements["key"]))
        x, y = _places_of(elements)
        if len(x):
            self.cells[_cells_of(x, y)] = True
            self.widen(np.array([x.min(), y.min(), x.max(), y.max()]) / UNITS_PER_DEGREE)

    def widen(self, box: Floats) -> None:
        self.box = np.append(np.fmin(self.box[:2], box[:2]), np.fmax(self.box[2:], box[2:]))

    def add_stated(self, box: Sequence[float] | None) -> None:
        if box:
            self.widen(np.array(box))
            self.stated_box = [*box]

    def save(self, store: Store) -> None:
        coverage = zlib.compress(self.cells.tobytes())
        set_metadata(
            store,
            coverage=coverage,
            extent=self.box.tolist(),
            highest_ids=self.highest_ids.tolist(),
            stated_box=self.stated_box,
        )

    def are_newer(self, keys: Ints) -> Flags:
        """OSM hands out ids in order, so these are new even if a merged diff lacks their version 1."""
        newer: Flags = id_of(keys) > self.highest_ids[type_of(keys) - NODE]
        return newer

    def note_ids(self, store: Store, keys: Ints) -> None:
        """For a regional store, which must also know how far the ids go that it has dropped."""
        if self.are_newer(keys).any():
            self._raise_ids(keys)
            set_metadata(store, highest_ids=self.highest_ids.tolist())

    def created_in(self, changes: pa.Table) -> Ints:
        """The ascending keys of the elements that are new to OpenStreetMap."""
        keys = to_numpy(changes["key"])
        return arrays.distinct(keys[(to_numpy(changes["version"]) <= 1) | self.are_newer(keys)])

    def count_far(self, changes: pa.Table) -> tuple[int, int]:
        """How many of the nodes that have a place are far, and how many there are."""
        x, y = _places_of(changes)
        return int(np.count_nonzero(self._are_far(x, y))), len(x)

    def nodes_beyond(self, changes: pa.Table, margin: float = _MARGIN) -> tuple[Ints, Ints]:
        """The ascending keys of the nodes that lie outside, and of those among them that are far."""
        x, y = _places_of(changes)
        west, south, east, north = (self.box + margin * np.array([-1, -1, 1, 1])) * UNITS_PER_DEGREE
        is_far, keys = self._are_far(x, y), to_numpy(changes["key"])[is_located(changes)]
        is_outside = (x < west) | (x > east) | (y < south) | (y > north) | is_far
        return arrays.distinct(keys[is_outside]), arrays.distinct(keys[is_far])

    def _raise_ids(self, keys: Ints) -> None:
        kinds = type_of(keys)
        highest = [id_of(keys[kinds == kind].max(initial=0)) for kind in (NODE, WAY, RELATION)]
        self.highest_ids = np.maximum(self.highest_ids, highest)

    def _are_far(self, x: Ints, y: Ints) -> Flags:
        far: Flags = ~self._near[_cells_of(x, y)] & self._near.any()
        return far

    @cached_property
    def _near(self) -> Flags:
        near = self.cells
        for axis in (0, 1):
            near = near | np.roll(near, 1, axis) | np.roll(near, -1, axis)
        return near


def cells_in(coverage: bytes) -> Flags:
    return np.frombuffer(zlib.decompress(coverage), bool).reshape(360, 181)


def _places_of(elements: pa.Table) -> tuple[Ints, Ints]:
    located = is_located(elements)
    return to_numpy(elements["x"])[located], to_numpy(elements["y"])[located]


def _cells_of(x: Ints, y: Ints) -> tuple[Ints, Ints]:
    return (x // UNITS_PER_DEGREE + 180) % 360, y // UNITS_PER_DEGREE + 90
