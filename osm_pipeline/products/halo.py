"""Finds the features within so many metres of others. It may find too many, never too few."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, Objects, to_numpy
from osm_pipeline._util.quoting import literal
from osm_pipeline.lineage.changes import shapes_of
from osm_pipeline.products.scope import Around
from osm_pipeline.store.boxes import boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

# A little under the shortest degree of latitude, and of longitude on the equator. The slack
# covers a query that measures on a sphere or a plane.
_METRES_A_DEGREE = 109_000
_BOW_DEGREES = 1e-5  # an edge that is straight in degrees bows a little where `nearby` measures


def features_around(store: Store, selections: Iterable[Around]) -> pa.Table:
    return pa.table({"feature_key": arrays.distinct(*(_keys_around(store, each) for each in selections))})


def _keys_around(store: Store, selection: Around) -> Ints:
    """The keys of the changed features, and of the current ones that the selection's reaches add."""
    keys = arrays.distinct(to_numpy(selection.sides["feature_key"]))
    if not selection.reaches:
        return keys
    stored, shapes = FeatureRows.of(store), shapes_of(selection.sides)
    for reach in selection.reaches:
        found = features_near(stored, shapes, reach.radius_m, of_classes(reach.classes))
        keys = arrays.distinct(keys, to_numpy(found["feature_key"]))
        shapes = np.concatenate([shapes, shapely.box(*boxes_of(found).T)])
    return keys


def features_near(stored: FeatureRows, shapes: Objects, radius_m: float, condition: str) -> pa.Table:
    """The key and box of each feature that meets `condition` and whose box is near one of `shapes`."""
    rows = stored.within(widened(shapely.bounds(shapes), radius_m)[1], condition=condition)
    owners, boxes = widened(boxes_of(rows), radius_m)
    hits = shapely.STRtree(np.asarray(shapely.box(*boxes.T))).query(shapes, predicate="intersects")[1]
    return rows.take(arrays.distinct(owners[hits]))


def widened(boxes: Floats, radius_m: float) -> tuple[Ints, Floats]:
    """Boxes grown by at least `radius_m`, each with the row it came from.

    One that reaches the antimeridian appears again on the other side.
    """
    up = radius_m / _METRES_A_DEGREE + (_BOW_DEGREES if radius_m else 1e-9)
    latitude = np.minimum(np.abs(boxes[:, 1::2]).max(axis=1, initial=0) + up, 90)
    across = np.minimum(up / np.cos(np.radians(latitude)), 180)
    grown = boxes + np.stack([-across, np.full_like(across, -up), across, np.full_like(across, up)], axis=1)
    west, east = np.flatnonzero(grown[:, 0] <= -180), np.flatnonzero(grown[:, 2] >= 180)
    turn = np.array([360, 0, 360, 0])
    result = np.concatenate([grown, grown[west] + turn, grown[east] - turn])
    return np.concatenate([np.arange(len(boxes)), west, east]), np.clip(result, -181, 181)


def of_classes(classes: Iterable[str] | None) -> str:
    """A SQL condition for the features that belong to any of these classes. None allows every class."""
    return "true" if classes is None else f"list_has_any(classes, [{', '.join(map(literal, classes))}])"
