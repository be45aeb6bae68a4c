"""Tells a fault that has only got another key, as by a split or a merge, from one that came or was mended.

To hide a new fault is worse than to raise a known one again. So each row gets its past by these rules:

1. A finding passes to a row if the row lies on ground that it has just left, and their features are linked.
2. Of several findings that pass to one row, an open one goes on, and the others are merged into it.
3. A row that continues nothing takes after the other parts of its fault, if `same_fault` names them.
4. A row is a new finding after all if it has taken ground that was sound, or would hide an open finding.

A row's ground is its feature, or its `geom` if the check has another key.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline.lineage.product_rows import Heirs, fault_of
from osm_pipeline.products.history.feature_edits import FeatureEdits
from osm_pipeline.products.history.ground import Neighbours, Shape, metres_to, overlap
from osm_pipeline.store.live import Store


@dataclass(eq=False)
class _Row:
    """It lacks `row_id` if it has come, and `identity` if it has gone. `old` and `now` are its ground."""

    feature_key: int = 0
    named: frozenset[str] = frozenset()  # the features in its key
    fault: tuple[str, ...] | None = None
    row_id: int = 0
    identity: str = ""
    came_in: int = 0
    is_dismissed: bool = False
    is_fresh: bool = False
    old: Shape = None
    now: Shape = None


def heirs_of(
    store: Store, first: int, earlier: pa.Table, fresh: pa.Table, within_m: float, *, by_feature: bool
) -> Heirs:
    """`earlier` are the findings that the change may bear on, and `fresh` the new and changed rows."""
    if not (len(earlier) and len(fresh)):
        return Heirs({}, {}, {})
    rows = _rows(earlier, fresh)
    keys = arrays.distinct(np.array([each.feature_key for each in rows], np.int64))
    near = [each.now for each in rows if each.is_fresh and by_feature]
    edits = FeatureEdits(store, first, keys, near, within_m)
    for row in rows if by_feature else ():
        old, now = edits.shapes(row.feature_key)
        row.old, row.now = old or row.old, now or row.now
    return _Succession(rows, edits, within_m, by_feature=by_feature).heirs()


class _Succession:
    def __init__(self, rows: list[_Row], edits: FeatureEdits, within_m: float, *, by_feature: bool) -> None:
        self._edits, self._within_m, self._by_feature = edits, within_m, by_feature
        self._findings = [each for each in rows if each.row_id]
        self._fresh = [each for each in rows if each.is_fresh]
        self._ended = [*filter(self._has_ended, self._findings)]
        self._at_fault = {each.feature_key for each in self._findings}
        self._sound = [key for key in edits.before if by_feature and key not in self._at_fault]
        self._near_findings = Neighbours([each.old for each in self._findings], within_m)
        self._near_fresh = Neighbours([each.now for each in self._fresh], within_m)
        self._near_sound = Neighbours([edits.before[key].shape for key in self._sound], within_m)

    def heirs(self) -> Heirs:
        successors = {each: row for each in self._ended if (row := self._successor(each))}
        pasts, result = self._pasts(successors), Heirs({}, {}, {})
        result.merged.update({finding.row_id: row.identity for finding, row in successors.items()})
        keyless = {*self._ended}
        for row in self._fresh:
            past = pasts.get(row)
            if past is row:
                continue
            if row.row_id:  # its finding gives way to another
                result.merged[row.row_id] = row.identity
            if past and past in keyless:
                keyless.remove(past)
                result.merged.pop(past.row_id, None)
                result.taken_over[row.identity] = past.row_id
            elif past:
                result.split[row.identity] = past.row_id
        return result

    def _pasts(self, successors: dict[_Row, _Row]) -> dict[_Row, _Row]:
        """The finding that each row continues, which may be its own."""
        passed = defaultdict[_Row, list[_Row]](list)
        for finding, row in successors.items():
            passed[row].append(finding)
        pasts = {each: each for each in self._findings if each.identity and not each.is_fresh}
        unrelated = []
        for row in self._fresh:
            source = row if row.row_id else self._source(row)
            if not (findings := [*filter(None, [source]), *passed[row]]):
                unrelated.append(row)
                continue
            past = min(findings, key=lambda each: (each.is_dismissed, each is not row, _precedence(each)))
            if not self._is_new(row, past):
                pasts[row] = past

        by_fault: dict[tuple[str, ...] | None, _Row] = {}
        for parts in pasts.items(), [(each, each) for each in self._ended]:
            for row, past in sorted(parts, key=lambda part: _precedence(part[1])):
                by_fault.setdefault(row.fault, past)
        for row in unrelated:
            if row.fault and row.fault in by_fault and not self._is_new(row, by_fault[row.fault]):
                pasts[row] = by_fault[row.fault]
        return pasts

    def _source(self, row: _Row) -> _Row | None:
        """The finding that has left the ground on which this row lies."""
        near = [self._findings[n] for n in self._near_findings.of(row.now)]
        linked = [each for each in near if self._are_linked(each, row)]
        return self._nearest({each: metres_to(row.now, each.old, but_not=each.now) for each in linked})

    def _successor(self, finding: _Row) -> _Row | None:
        """The row that has taken the ground on which this finding lay."""
        near = [self._fresh[n] for n in self._near_fresh.of(finding.old)]
        linked = [each for each in near if self._are_linked(finding, each)]
        return self._nearest({each: metres_to(finding.old, each.now, but_not=each.old) for each in linked})

    def _nearest(self, metres: dict[_Row, float]) -> _Row | None:
        near = [each for each in metres if metres[each] <= self._within_m]
        return min(near, key=lambda each: (metres[each], _precedence(each)), default=None)

    def _are_linked(self, finding: _Row, row: _Row) -> bool:
        old, new = finding.feature_key, row.feature_key
        return old == new or str(old) in row.named or self._edits.replaces(new, old)

    def _has_ended(self, finding: _Row) -> bool:
        """Whether its key has gone, other than by a mending of a feature that is still there."""
        old, now = self._edits.before.get(finding.feature_key), self._edits.after.get(finding.feature_key)
        is_still_there = now and (not old or old.classes <= now.classes)
        return not (finding.identity or (self._by_feature and is_still_there))

    def _is_new(self, row: _Row, past: _Row) -> bool:
        """Whether the row has more in it than that finding can stand for."""
        if row.row_id and row.old == row.now:
            return False
        if not row.row_id and self._was_sound(row):
            return True
        classes, before = self._edits.classes(row.feature_key), self._edits.before
        sound = [self._sound[n] for n in self._near_sound.of(row.now)]
        others = [self._edits.shapes(key) for key in sound if classes and classes <= before[key].classes]
        if past.is_dismissed:
            near = [self._findings[n] for n in self._near_findings.of(row.now)]
            others += [(each.old, each.now) for each in near if not each.is_dismissed]
        known = [past.old, row.old if row.row_id else None]
        return any(overlap(row.now, old, self._within_m, but_not=[now, *known]) for old, now in others)

    def _was_sound(self, row: _Row) -> bool:
        """Whether its feature was there before, without a finding."""
        key, old = row.feature_key, self._edits.before.get(row.feature_key)
        if not old or key in self._at_fault or not self._edits.classes(key) <= old.classes:
            return False
        if self._by_feature or not (old.shape and row.now):
            return True
        return overlap(row.now, old.shape, self._within_m, but_not=[])


def _precedence(finding: _Row) -> tuple[bool, int, int]:
    """An open one comes first, and then the oldest."""
    return finding.is_dismissed, finding.came_in, finding.row_id


def _rows(earlier: pa.Table, fresh: pa.Table) -> list[_Row]:
    rows = {}
    for each in earlier.to_pylist():
        shape, stays = shapely.from_wkb(each["wkb"]), not each["has_gone"]
        rows[each["identity"]] = _Row(
            each["feature_key"],
            fault=fault_of(each["fault"]),
            row_id=each["row_id"],
            identity=each["identity"] if stays else "",
            came_in=each["came_in"],
            is_dismissed=each["is_dismissed"],
            old=shape,
            now=shape if stays else None,
        )
    for each in fresh.sort_by([("feature_key", "ascending"), ("identity", "ascending")]).to_pylist():
        row = rows.setdefault(each["identity"], _Row(identity=each["identity"]))
        row.feature_key, row.named = each["feature_key"], frozenset(each["named"] or ())
        row.fault, row.now, row.is_fresh = fault_of(each["fault"]), shapely.from_wkb(each["wkb"]), True
    return [*rows.values()]
