"""Finds the polygons near each polygon, for `feature_neighbours`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects, to_numpy
from osm_pipeline._util.quoting import literal
from osm_pipeline.config.products import NeighbourSettings
from osm_pipeline.features.measures import E2, RADIUS_M
from osm_pipeline.products import halo
from osm_pipeline.store.boxes import boxes_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.index.feature_rows import FeatureRows

STRIP_POLYGONS = 200_000
_PAIRS_AT_ONCE = 100_000
_POLYGONS = "SELECT feature_key, st_aswkb(geom) AS wkb FROM fact_feature WHERE {} ORDER BY feature_key"


def all_rows(db: Database, settings: NeighbourSettings) -> Iterator[pa.Table]:
    """The whole product, a strip of latitude at a time."""
    chosen = _chosen(settings)
    strips = -(-db.value(f"SELECT count(*) FROM fact_feature WHERE {chosen}") // STRIP_POLYGONS)
    if not strips:
        return
    souths = db.value(
        f"SELECT quantile_disc(south, ?) FROM fact_feature WHERE {chosen}",
        [(np.arange(strips) / strips).tolist()],
    )
    for south, next_south in zip(souths, [*souths[1:], 91], strict=True):
        subjects = db.arrow(
            f"""
            SELECT feature_key, west, south, east, north FROM fact_feature
            WHERE {chosen} AND south >= ? AND south < ?
            """,
            [south, next_south],
        )
        if len(subjects):
            reach = halo.widened(boxes_of(subjects), settings.radius_m)[1]
            polygons = db.arrow(
                _POLYGONS.format(f"{chosen} AND north >= ? AND south <= ?"),
                [float(reach[:, 1].min()), float(reach[:, 3].max())],
            )
            yield _rows(polygons, to_numpy(subjects["feature_key"]), settings.radius_m)


def rows_for(stored: FeatureRows, settings: NeighbourSettings, keys: Ints) -> pa.Table:
    """The product's rows for those of these ascending keys that have one."""
    chosen = _chosen(settings)
    subjects = stored.read_keys("feature_key, west, south, east, north", keys, chosen)
    near = stored.near(halo.widened(boxes_of(subjects), settings.radius_m)[1])
    polygons = stored.read("feature_key, st_aswkb(geom) AS wkb", near, chosen).sort_by("feature_key")
    return _rows(polygons, keys, settings.radius_m)


def _chosen(settings: NeighbourSettings) -> str:
    return f"class_key IN ({', '.join(map(literal, settings.classes))}) AND area_m2 IS NOT NULL"


def _rows(polygons: pa.Table, subject_keys: Ints, radius_m: float) -> pa.Table:
    """`polygons` is sorted by key, and holds the subjects and all that may be near them."""
    keys = to_numpy(polygons["feature_key"])
    shapes: Objects = np.asarray(shapely.from_wkb(polygons["wkb"].to_numpy()), dtype=object)
    subjects = np.flatnonzero(arrays.among(keys, np.sort(subject_keys)))
    bounds = shapely.bounds(shapes)
    owners, boxes = halo.widened(bounds[subjects], radius_m)
    asked, right = shapely.STRtree(shapes).query(shapely.box(*boxes.T))
    left = subjects[owners[asked]]
    # Each pair is judged once, lower key first, so that both rows agree to the last bit.
    codes = arrays.distinct((np.minimum(left, right) << 32 | np.maximum(left, right))[left != right])
    close = np.zeros(len(codes), bool)
    for start in range(0, len(codes), _PAIRS_AT_ONCE):
        pairs = codes[start : start + _PAIRS_AT_ONCE]
        close[start : start + len(pairs)] = _within(shapes, bounds, pairs >> 32, pairs & 0xFFFFFFFF, radius_m)
    codes = codes[close]
    links = np.sort(np.concatenate([codes, (codes & 0xFFFFFFFF) << 32 | codes >> 32]))
    links = links[arrays.among(links >> 32, subjects)]
    offsets = np.append(np.searchsorted(links >> 32, subjects), len(links))
    return pa.table(
        {"feature_key": keys[subjects], "neighbours": arrays.lists_of(offsets, keys[links & 0xFFFFFFFF])}
    )


def _within(shapes: Objects, bounds: Floats, left: Ints, right: Ints, radius_m: float) -> Flags:
    close: Flags = shapely.intersects(shapes[left], shapes[right])
    a, b = bounds[left], bounds[right]
    gap, gap_round_the_back = (
        np.maximum(a[:, 0] - b[:, 2], b[:, 0] - a[:, 2]),
        360 - np.maximum(a[:, 2] - b[:, 0], b[:, 2] - a[:, 0]),
    )
    turns = np.where(
        gap_round_the_back < np.maximum(gap, 1e-9), np.where(a[:, 0] > b[:, 0], 360.0, -360.0), 0
    )
    unsure = np.flatnonzero(~close & ((radius_m > 0) | (turns != 0)))
    # Measured on a plane that fits the ellipsoid at the latitude where the two boxes come closest.
    latitude = np.radians(np.maximum(a[unsure, 1], b[unsure, 1]) + np.minimum(a[unsure, 3], b[unsure, 3])) / 2
    squeeze = 1 - E2 * np.sin(latitude) ** 2
    degree = np.radians(RADIUS_M) / np.sqrt(squeeze)
    scales = np.stack([degree * np.cos(latitude), degree * (1 - E2) / squeeze], axis=1)
    first = _in_metres(shapes[left[unsure]], np.zeros(len(unsure)), scales)
    close[unsure] = shapely.dwithin(first, _in_metres(shapes[right[unsure]], turns[unsure], scales), radius_m)
    return close


def _in_metres(shapes: Objects, turns: Floats, scales: Floats) -> Objects:
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    points[:, 0] += turns[owners]
    moved: Objects = shapely.set_coordinates(shapes.copy(), points * scales[owners])
    return moved
