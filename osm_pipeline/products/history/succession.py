"""Tells a fault that has only got another key, as by a split or a merge, from one that came or was mended.

A row continues a finding if it lies on ground which that has just left, or if `same_fault` says so.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, to_numpy
from osm_pipeline.lineage.product_rows import Heirs
from osm_pipeline.model.keys import RELATION, type_of
from osm_pipeline.products.halo import widened
from osm_pipeline.products.history.places import shapes_of_elements
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_METRES_A_DEGREE, _EXACT_M, _SAMPLES = 111_200, 0.01, 50
_STATE = "feature_key, classes, ST_AsWKB(geom) AS wkb"
# What has changed since, among the wanted features and in the boxes.
_FORMER = f"""
    WITH former AS NOT MATERIALIZED (
        FROM internal.superseded WHERE snapshot_key < $first AND closed_by >= $first)
    SELECT {_STATE} FROM former WHERE feature_key IN (FROM wanted)
    UNION
    SELECT {_STATE} FROM former SEMI JOIN box
        ON former.west <= box.east AND former.east >= box.west
       AND former.south <= box.north AND former.north >= box.south
"""
_CREATED = """
    SELECT key FROM internal.element_edit WHERE change_set_id >= $first AND is_applied AND action = 'created'
    UNION SELECT key FROM internal.member_change WHERE change_set_id >= $first AND came_or_went
"""


@dataclass(frozen=True)
class _State:
    """A feature or a relation, before the change or after it."""

    classes: frozenset[str]
    shape: BaseGeometry | None


@dataclass(eq=False)
class _Row:
    """It lacks `row_id` if it has come, and `identity` if it has gone. `old` and `now` are its ground."""

    feature_key: int
    fault: tuple[str, ...] | None
    row_id: int | None = None
    identity: str | None = None
    since: tuple[int, int] = (0, 0)
    old: BaseGeometry | None = None
    now: BaseGeometry | None = None
    heirs: list["_Row"] = field(default_factory=list)


class Succession:
    """For one refresh of a check. With `by_feature`, a row's ground is its feature, else its `geom`."""

    def __init__(self, store: Store, first: int, within_m: float, *, by_feature: bool) -> None:
        self._store, self._first, self._within_m, self._by_feature = store, first, within_m, by_feature

    def heirs(self, earlier: pa.Table, fresh: pa.Table) -> Heirs:
        """`earlier` are the findings that the change may bear on, and `fresh` the new and changed rows."""
        rows, result = _rows(earlier, fresh), Heirs({}, {}, {})
        came, gone = [r for r in rows if not r.row_id], [r for r in rows if not r.identity]
        if not (len(earlier) and (came or (gone and len(fresh)))):
            return result
        findings = [each for each in rows if each.row_id]
        self._at_fault = {each.feature_key for each in findings}
        self._read_states(rows, came)
        came = [each for each in came if not self._was_sound(each)]
        ended = [*filter(self._has_ended, gone)]
        olds, nows = [each.old for each in rows], [each.now for each in rows]
        left = _Ground(rows, [each.old if each.row_id else None for each in rows], nows, self._within_m)
        taken = _Ground(rows, [each.now if each.identity else None for each in rows], olds, self._within_m)
        sources = self._nearest({each: each.now for each in came}, left)
        successors = self._nearest({each: each.old for each in ended}, taken)
        for row, (metres, successor) in successors.items():
            sources.setdefault(successor, (metres, row))

        # A part of a fault that continues nothing by itself takes after the oldest of the others.
        oldest: dict[tuple[str, ...] | None, _Row] = {}
        parts = [(each.fault, each) for each in findings if each.identity]
        parts += [(each.fault, sources[each][1]) for each in came if each in sources]
        for group in parts, [(each.fault, each) for each in ended]:
            for fault, source in sorted(group, key=lambda part: part[1].since):
                oldest.setdefault(fault, source)
        oldest.pop(None, None)
        sound = self._sound_ground()
        for row in came:
            metres, found = sources.get(row, (math.inf, oldest.get(row.fault)))
            if found and not self._is_on(sound, row, metres):
                found.heirs.append(row)

        for row in findings:
            heirs = [str(each.identity) for each in row.heirs]
            assert row.row_id
            if heirs and self._has_ended(row):
                result.taken_over[heirs.pop(0)] = row.row_id
            elif row in successors:
                result.merged[row.row_id] = str(successors[row][1].identity)
            result.split.update(dict.fromkeys(heirs, row.row_id))
        return result

    def _read_states(self, rows: list[_Row], came: list[_Row]) -> None:
        store, since = self._store, {"first": self._first}
        keys = arrays.distinct(np.array([each.feature_key for each in rows], np.int64))
        near = [each.now for each in came if each.now and self._by_feature]
        boxes = widened(shapely.bounds(np.array(near, object)).reshape(-1, 4), self._within_m)[1]
        former = store.arrow(_FORMER, since, wanted=key_table(keys), box=pa.table([*boxes.T], [*BBOX]))
        everything = arrays.distinct(keys, to_numpy(former["feature_key"]))
        present = FeatureRows.of(store).read_keys(f"{_STATE}, snapshot_key", everything)
        self._before = _states(present.filter(to_numpy(present["snapshot_key"]) < self._first))
        self._before |= _states(former)
        self._after = _states(present)
        # A relation may be at fault without ever being a feature.
        if others := [key for key in keys[type_of(keys) == RELATION].tolist() if key not in self._after]:
            created = {*store.arrow(_CREATED, since)["key"].to_pylist()}
            for key, shape in zip(others, shapes_of_elements(store, np.array(others)), strict=True):
                self._after |= {key: _State(frozenset(), shape)} if shape else {}
                if key not in created:
                    self._before.setdefault(key, _State(frozenset(), None))
        for row in rows if self._by_feature else ():
            old, now = self._before.get(row.feature_key), self._after.get(row.feature_key)
            row.old, row.now = (old and old.shape) or row.old, (now and now.shape) or row.now

    def _classes(self, key: int) -> frozenset[str]:
        return self._after[key].classes if key in self._after else frozenset()

    def _has_ended(self, row: _Row) -> bool:
        """Whether its key has gone, other than by a mending of a feature that is still there."""
        old, now = self._before.get(row.feature_key), self._after.get(row.feature_key)
        return not (row.identity or (self._by_feature and now and (not old or old.classes <= now.classes)))

    def _was_sound(self, row: _Row) -> bool:
        """Whether its feature was there before, without a finding."""
        old = self._before.get(row.feature_key)
        if not old or row.feature_key in self._at_fault or not self._classes(row.feature_key) <= old.classes:
            return False
        if self._by_feature or not (old.shape and row.now):
            return True
        return bool(_distances(row.now, old.shape, None).min() <= self._within_m)

    def _sound_ground(self) -> "_Ground":
        keys = [key for key in self._before if key not in self._at_fault] if self._by_feature else []
        now = [self._after[key].shape if key in self._after else None for key in keys]
        return _Ground(keys, [self._before[key].shape for key in keys], now, self._within_m)

    def _is_on(self, sound: "_Ground", row: _Row, nearest_finding_m: float) -> bool:
        """As is a way that was split off a sound one."""
        return any(
            metres.min() < _EXACT_M or _median(metres) < min(nearest_finding_m, self._within_m)
            for key, metres in sound.near(row.now)
            if self._classes(row.feature_key) <= self._before[key].classes
        )

    def _nearest(
        self, shapes: dict[_Row, BaseGeometry | None], ground: "_Ground"
    ) -> dict[_Row, tuple[float, _Row]]:
        found = {}
        for row, shape in shapes.items():
            fits = [(_median(metres), owner) for owner, metres in ground.near(shape)]
            if fits and (best := min(fits, key=lambda fit: (fit[0], fit[1].since)))[0] <= self._within_m:
                found[row] = best
        return found


class _Ground:
    """Where each owner is at one time, and is not at the other."""

    def __init__(
        self,
        owners: Sequence[Any],
        there: Sequence[BaseGeometry | None],
        other: Sequence[BaseGeometry | None],
        within_m: float,
    ) -> None:
        self._sides = [*zip(owners, there, other, strict=True)]
        self._tree, self._within_m = shapely.STRtree(np.array(there, object)), within_m

    def near(self, shape: BaseGeometry | None) -> Iterator[tuple[Any, Floats]]:
        if shape:
            boxes = widened(np.array([shape.bounds]), self._within_m)[1]
            for number in sorted(self._tree.query(shapely.box(*boxes.T))[1].tolist()):
                owner, there, other = self._sides[number]
                yield owner, _distances(shape, there, other)


def _rows(earlier: pa.Table, fresh: pa.Table) -> list[_Row]:
    rows = {}
    for each in earlier.to_pylist():
        shape, stays = shapely.from_wkb(each["wkb"]), not each["has_gone"]
        rows[each["identity"]] = _Row(
            each["feature_key"],
            _fault(each["fault"]),
            each["row_id"],
            each["identity"] if stays else None,
            (each["came_in"], each["row_id"]),
            shape,
            shape if stays else None,
        )
    for each in fresh.sort_by([("feature_key", "ascending"), ("identity", "ascending")]).to_pylist():
        row = rows.setdefault(each["identity"], _Row(0, None, identity=each["identity"]))
        row.feature_key, row.fault = each["feature_key"], _fault(each["fault"])
        row.now = shapely.from_wkb(each["wkb"])
    return [*rows.values()]


def _fault(values: Iterable[str] | None) -> tuple[str, ...] | None:
    fault = tuple(values or ())
    return fault if fault and None not in fault else None


def _states(rows: pa.Table) -> dict[int, _State]:
    return {
        each["feature_key"]: _State(frozenset(each["classes"] or ()), shapely.from_wkb(each["wkb"]))
        for each in rows.to_pylist()
    }


def _distances(shape: BaseGeometry, there: BaseGeometry | None, elsewhere: BaseGeometry | None) -> Floats:
    """The metres from points along the shape to `there`. Infinite where `elsewhere` is about as near."""
    scale = _METRES_A_DEGREE * np.array([math.cos(math.radians(shape.bounds[1])), 1])
    own, one, other = shapely.transform(np.array([shape, there, elsewhere], object), lambda xy: xy * scale)
    if own.geom_type.endswith("LineString"):
        points = shapely.line_interpolate_point(own, (np.arange(_SAMPLES) + 0.5) / _SAMPLES, normalized=True)
    else:
        points = shapely.point_on_surface(shapely.get_parts(own))
    metres = shapely.distance(points, one)
    return np.where(shapely.distance(points, other) <= 2 * metres + _EXACT_M, np.inf, metres)


def _median(metres: Floats) -> float:
    """The distance within which half of the points lie."""
    return float(np.sort(metres)[(len(metres) - 1) // 2])
