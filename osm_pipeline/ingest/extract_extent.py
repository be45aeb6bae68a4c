"""Where on the globe the extract lies, to notice a diff from a wider feed."""

import zlib

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import WrongFeed
from osm_pipeline.ingest.region.notices import WIDER_FEED_REMEDY
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, WAY, make_key, type_of
from osm_pipeline.store.elements.packed_tables import is_located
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


def nodes_far_outside(store: Store, changes: pa.Table, origin: str) -> Ints:
    """Their keys. Raises WrongFeed if they are most of a large diff's nodes."""
    cells = cells_of(changes)
    if not len(cells[0]):
        return arrays.NO_KEYS
    if _NEAR not in store.kept:
        store.kept[_NEAR] = _near_the_extract(store.value("SELECT coverage FROM internal.store"))
    near = store.kept[_NEAR]
    is_far = ~near[cells] & near.any()
    if len(is_far) > _MIN_NODES and is_far.sum() * 2 > len(is_far):
        raise WrongFeed(
            f"{origin} is not for this extract: "
            f"{is_far.sum():,} of its {len(is_far):,} nodes lie far outside it.",
            WIDER_FEED_REMEDY,
        )
    far: Ints = to_numpy(changes["key"])[is_located(changes)][is_far]
    return far


def count_strays(changes: pa.Table, unseen: Ints, far_nodes: Ints) -> int:
    """The elements that the extract's own feed would hardly have. `unseen` are old, and new to the store.

    Such a feed does bring old elements, when a way comes to cross its edge. But their nodes come with them.
    """
    strays = arrays.distinct(unseen, far_nodes)
    if len(unseen):
        ways = changes["refs"].filter(type_of(to_numpy(changes["key"])) == WAY)
        with_ways = arrays.among(strays, make_key(NODE, arrays.distinct(to_numpy(arrays.ragged(ways)[1]))))
        strays = strays[~with_ways | arrays.among(strays, arrays.distinct(far_nodes))]
    return len(strays)


def _near_the_extract(coverage: bytes) -> Flags:
    near = np.frombuffer(zlib.decompress(coverage), bool).reshape(nowhere().shape)
    for axis in (0, 1):
        near = near | np.roll(near, 1, axis) | np.roll(near, -1, axis)
    return near
