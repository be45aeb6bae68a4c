"""Where on the globe the extract lies, to notice a diff from a wider feed."""

import zlib

import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import WrongFeed
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.store.writer import Store

_MIN_NODES = 1000
_NEAR = "cells near the extract"


def nowhere() -> Flags:
    """A flag for each 1° cell. Unlike a bounding box, cells cope with islands and the antimeridian."""
    return np.zeros((360, 181), bool)


def cells_of(elements: pa.Table) -> tuple[Ints, Ints]:
    visible = elements.select(["x", "y"]).filter(elements["visible"])
    x, y = (to_numpy(visible[axis].drop_null()) // UNITS_PER_DEGREE for axis in "xy")
    return (x + 180) % 360, y + 90


def save(store: Store, covered: Flags) -> None:
    store.kept.pop(_NEAR, None)
    store.execute("UPDATE internal.store SET coverage = ?", [zlib.compress(covered.tobytes())])


def refuse_if_far_outside(store: Store, changes: pa.Table, origin: str) -> None:
    cells = cells_of(changes)
    if len(cells[0]) <= _MIN_NODES:
        return
    if _NEAR not in store.kept:
        store.kept[_NEAR] = _near_the_extract(store.value("SELECT coverage FROM internal.store"))
    near = store.kept[_NEAR]
    outside = np.count_nonzero(~near[cells])
    if near.any() and outside * 2 > len(cells[0]):
        raise WrongFeed(
            f"{origin} is not for this extract: "
            f"{outside:,} of its {len(cells[0]):,} nodes lie far outside it.",
            "Use a regional feed for the same area, as Geofabrik and openstreetmap.fr publish. "
            "To apply it all the same, set check_extent = false under [feed] in osm_pipeline.toml.",
        )


def _near_the_extract(coverage: bytes) -> Flags:
    near = np.frombuffer(zlib.decompress(coverage), bool).reshape(nowhere().shape)
    for axis in (0, 1):
        near = near | np.roll(near, 1, axis) | np.roll(near, -1, axis)
    return near
