"""Administrative areas: which one covers a point, and whose answer a changed boundary may change."""

from typing import Protocol

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects, to_numpy
from osm_pipeline.features.rows import FEATURES
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.store.boxes import BBOX, box_tree_of, boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows

_INDEX = pa.schema(map(FEATURES.field, ("feature_key", "admin_level", "area_m2", *BBOX)))
_NOT_AN_AREA = 1000  # a level below every real one
_MOST_KEPT_BYTES = 24 << 20
_CELLS_A_DEGREE = 256  # a power of two, so that the corners are exact


class OtherAreas(Protocol):
    """Areas that are not in the table, and may yet cover a feature. Keys are ascending and unique."""

    def find(self, boxes: Floats, keys: Ints) -> Ints:
        """The keys of those that meet these boxes or have these keys."""

    def read(self, columns: str, keys: Ints) -> pa.Table: ...


class Areas:
    """The areas as they will stand once a rebuild is written. Not for two threads at once.

    It reads only the stored areas that lie where it is asked about. Until `read_from`, it has none.
    """

    def __init__(self) -> None:
        self._stored: FeatureRows | None = None
        self._outside: OtherAreas | None = None
        self.lost = arrays.NO_KEYS  # the keys that the last `replace` took away
        self._known = arrays.NO_KEYS  # the keys that were read or replaced, whether or not they are areas
        self._outlines: dict[int, shapely.Geometry | bytes] = {}  # WKB until it is needed
        self._outline_bytes = 0
        self._index(_INDEX.empty_table())

    def read_from(self, stored: FeatureRows, outside: OtherAreas) -> "Areas":
        """What it has read already stays, so every row that was written since must have been given to it."""
        self._stored, self._outside = stored, outside
        return self

    @property
    def is_large(self) -> bool:
        return self._outline_bytes > _MOST_KEPT_BYTES

    def replace(self, keys: Ints, features: pa.Table) -> Floats:
        """Takes the rebuilt rows of these keys. Returns boxes that hold every point whose area may differ."""
        after = features.filter(features["admin_level"].is_valid())
        self._read_areas(np.concatenate([boxes_of(after), _points_of(features)]), keys)
        before = self._rows.filter(arrays.among(self._keys, keys))
        self._known = arrays.distinct(self._known, to_numpy(after["feature_key"]))
        self.lost = np.setdiff1d(to_numpy(before["feature_key"]), to_numpy(after["feature_key"]))
        if not (len(before) or len(after)):
            return np.empty((0, 4))
        old_outlines = self._outlines_of(to_numpy(before["feature_key"]))
        new_outlines = shapely.from_wkb(to_numpy(after["geom"]))
        others = self._rows.filter(~arrays.among(self._keys, keys))
        self._index(pa.concat_tables([others, after.select(_INDEX.names)]))
        new_by_key = dict(zip(after["feature_key"].to_pylist(), new_outlines, strict=True))
        self._outlines.update(new_by_key)

        kept, earlier = arrays.aligned(before, "feature_key", to_numpy(after["feature_key"]))
        kept &= ~arrays.differs(earlier["admin_level"], after["admin_level"])
        kept[kept] = self._keep_their_rank(earlier.filter(kept), after.filter(kept), before)
        reshaped = to_numpy(after["feature_key"])[kept]
        old_by_key = dict(zip(before["feature_key"].to_pylist(), old_outlines, strict=True))
        return np.concatenate(
            [
                boxes_of(after)[~kept],
                boxes_of(before)[~np.isin(to_numpy(before["feature_key"]), reshaped)],
                *(box_of_changed_edges(old_by_key[key], new_by_key[key]) for key in reshaped),
            ]
        )

    def rekeyed_within(self, boxes: Floats) -> pa.Table:
        """Stored features in `boxes` whose area is now another: `feature_key`, `old_area`, `new_area`."""
        assert self._stored
        rows = self._stored.within(boxes, "feature_key, area_key, admin_level, point_lon, point_lat")
        now = self.covering(rows)
        moves = pa.table({"feature_key": rows["feature_key"], "old_area": rows["area_key"], "new_area": now})
        return moves.filter(arrays.differs(rows["area_key"], now))

    def covering(self, features: pa.Table) -> pa.Array:
        """Each feature's area key. An area looks only among the levels above its own."""
        places = _points_of(features)
        points, ranks = self._candidates(features, places)
        order = np.lexsort((ranks, points))
        points, ranks = points[order], ranks[order]
        result = np.full(len(features), -1)
        # Try each point's best candidate first, which spares most tests against whole countries.
        while len(points):
            first = arrays.starts_of_runs(points)
            inside = self._cover(ranks[first], places[points[first]])
            result[points[first][inside]] = self._keys[ranks[first][inside]]
            remaining = ~first & (result[points] < 0)
            points, ranks = points[remaining], ranks[remaining]
        return pa.array(result, mask=result < 0)

    def all_covering(self, features: pa.Table) -> pa.Table:
        """`feature_key` and `area_key` for every area that `covering` chooses among."""
        places = _points_of(features)
        points, ranks = self._candidates(features, places)
        inside = self._cover(ranks, places[points])
        keys = features["feature_key"].take(points[inside])
        return pa.table({"feature_key": keys, "area_key": self._keys[ranks[inside]]})

    def _candidates(self, features: pa.Table, places: Floats) -> tuple[Ints, Ints]:
        """Pairs of a feature's row and the rank of an area above it whose box holds its point."""
        self._read_areas(_gathered(places))
        points, ranks = self._tree.query(shapely.points(places[:, :2]))
        above = (
            to_numpy(self._rows["admin_level"])[ranks]
            < to_numpy(features["admin_level"], _NOT_AN_AREA)[points]
        )
        return points[above], ranks[above]

    def _cover(self, ranks: Ints, places: Floats) -> Flags:
        tried, which = np.unique(ranks, return_inverse=True)
        outlines = self._outlines_of(self._keys[tried])
        shapely.prepare(outlines)
        return np.asarray(shapely.intersects_xy(outlines[which], places[:, 0], places[:, 1]), bool)

    def _index(self, rows: pa.Table) -> None:
        preference = [("admin_level", "descending"), ("area_m2", "ascending"), ("feature_key", "ascending")]
        self._rows = rows.sort_by(preference).combine_chunks()
        self._keys: Ints = to_numpy(self._rows["feature_key"])
        self._tree = box_tree_of(boxes_of(self._rows))

    def _read_areas(self, boxes: Floats, keys: Ints = arrays.NO_KEYS) -> None:
        """Adds the stored areas that meet these boxes or have these keys, unless they are known."""
        columns = f"{', '.join(_INDEX.names)}, ST_AsWKB(geom) AS wkb"
        if self._outside and len(unread := self._unread(self._outside.find(boxes, keys))):
            self._add(unread, self._outside.read(columns, unread))
        if self._stored and len(unread := self._unread(self._stored.areas(boxes, keys))):
            self._add(unread, self._stored.read_keys(columns, unread, "admin_level IS NOT NULL"))

    def _unread(self, keys: Ints) -> Ints:
        return keys[~arrays.among(keys, self._known)]

    def _add(self, keys: Ints, rows: pa.Table) -> None:
        self._known = arrays.distinct(self._known, keys)
        self._outlines.update(zip(rows["feature_key"].to_pylist(), rows["wkb"].to_pylist(), strict=True))
        self._outline_bytes += rows["wkb"].nbytes
        self._index(pa.concat_tables([self._rows, rows.select(_INDEX.names).cast(_INDEX)]))

    def _outlines_of(self, keys: Ints) -> Objects:
        for key in keys.tolist():
            if isinstance(outline := self._outlines[key], bytes):
                self._outlines[key] = shapely.from_wkb(outline)
        return np.array([self._outlines[key] for key in keys.tolist()], object)

    def _keep_their_rank(self, old: pa.Table, new: pa.Table, all_old: pa.Table) -> list[bool]:
        """Whether each area's new size keeps it in order with those of its level that it may overlap."""
        _, earlier = arrays.aligned(all_old, "feature_key", self._keys)
        sizes_now, sizes_before = to_numpy(self._rows["area_m2"]), to_numpy(earlier["area_m2"], np.nan)
        sizes_before = np.where(np.isnan(sizes_before), sizes_now, sizes_before)
        levels = to_numpy(self._rows["admin_level"])
        verdicts = []
        columns = (
            to_numpy(old["area_m2"]),
            to_numpy(new["area_m2"]),
            to_numpy(new["admin_level"]),
            boxes_of(new),
        )
        for size_before, size_now, level, box in zip(*columns, strict=True):
            near = self._tree.query(shapely.box(*box))
            near = near[levels[near] == level]
            same = np.sign(sizes_before[near] - size_before) == np.sign(sizes_now[near] - size_now)
            verdicts.append(bool(same.all()))
        return verdicts


def _points_of(features: pa.Table) -> Floats:
    """The point that decides each feature's area, as a box."""
    return np.stack([to_numpy(features[name], np.nan) for name in ("point_lon", "point_lat")] * 2, axis=1)


def _gathered(places: Floats) -> Floats:
    """Fewer boxes that hold the same points: those of a grid's cells."""
    cells = np.floor(places[~np.isnan(places[:, 0]), :2] * _CELLS_A_DEGREE)
    corners = np.unique(cells.view(np.complex128)).view(np.float64).reshape(-1, 2)
    return np.hstack([corners, corners + 1]) / _CELLS_A_DEGREE


def box_of_changed_edges(old: shapely.Geometry, new: shapely.Geometry) -> Floats:
    """A point changes sides only inside the loops that the differing edges form, or on those edges."""
    edges = np.concatenate([_edges(old), _edges(new)])
    edges = edges[np.lexsort(edges.T)]
    starts = arrays.starts_of_runs(edges[:, 0]) | arrays.starts_of_runs(edges[:, 1])
    unpaired = edges[starts & np.roll(starts, -1)]
    if not len(unpaired):
        return np.empty((0, 4))
    ends = unpaired.view(np.int32).reshape(-1, 2) / UNITS_PER_DEGREE
    return np.array([[*ends.min(axis=0), *ends.max(axis=0)]])


def _edges(polygon: shapely.Geometry) -> Ints:
    """Each edge as its two ends, each packed into one integer, the lower first."""
    degrees, rings = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(polygon)), return_index=True)
    ends = np.rint(degrees * UNITS_PER_DEGREE).astype(np.int32).view(np.int64).reshape(-1)
    real = (rings[1:] == rings[:-1]) & (ends[1:] != ends[:-1])
    return np.sort(np.stack([ends[:-1][real], ends[1:][real]], axis=1), axis=1)
