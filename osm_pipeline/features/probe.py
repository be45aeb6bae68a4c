"""Tells whether a mapping keeps an element with a certain tag, by classifying a made-up one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline.features.classify import classify
from osm_pipeline.features.mapping import SHAPES, Mapping, Shape
from osm_pipeline.model.elements import TAGS
from osm_pipeline.model.keys import NODE, WAY, id_of, make_key

_NODES = {"point": [], "line": [1, 2], "polygon": [1, 2, 3, 1]}


def dropped_by(mapping: Mapping, wanted: Sequence[tuple[Shape, str]]) -> Flags:
    """For each shape and `key=value`, whether such an element gives no feature of that shape.

    Further tags may follow, each after a space.
    """
    if not wanted:
        return np.zeros(0, bool)
    elements = {
        "key": [
            make_key(NODE if shape == "point" else WAY, number) for number, (shape, _) in enumerate(wanted)
        ],
        "tags": pa.array([[tag.partition("=")[::2] for tag in tags.split()] for _, tags in wanted], TAGS),
        "refs": pa.array([_NODES[shape] for shape, _ in wanted], pa.list_(pa.int64())),
    }
    kept, shapes = classify(pa.table(elements), mapping), np.full(len(wanted), -1)
    shapes[id_of(to_numpy(kept["key"]))] = to_numpy(kept["shape"])
    dropped: Flags = shapes != [SHAPES.index(shape) for shape, _ in wanted]
    return dropped
