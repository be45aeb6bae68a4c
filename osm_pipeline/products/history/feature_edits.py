"""What the features of some rows were before a change and are after it, and which took another's place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.model.keys import RELATION, type_of
from osm_pipeline.products.halo import widened
from osm_pipeline.products.history.ground import Shape
from osm_pipeline.products.history.places import shapes_of_elements
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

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
# A load leaves no edits, only changes of members.
_EDITS = """
    WITH edit AS (
        SELECT change_set_id, key, before_refs AS refs, action, nullif(osm_changeset, 0) AS upload
        FROM internal.element_edit WHERE is_applied
        UNION ALL
        SELECT change_set_id, key, old_refs,
               CASE WHEN came_or_went AND coalesce(len(old_refs), 0) = 0 THEN 'created' END, NULL
        FROM internal.member_change)
    SELECT key, flatten(list(refs)) AS had, count(*) FILTER (action = 'created') > 0 AS is_created,
           min(upload) FILTER (action = 'created') AS created_by,
           max(upload) FILTER (action = 'deleted') AS deleted_by
    FROM edit WHERE change_set_id >= $first AND key IN (FROM wanted) GROUP BY key
"""


@dataclass(frozen=True)
class State:
    """A feature, or a relation that is none and so has no classes."""

    classes: frozenset[str]
    shape: Shape


class FeatureEdits:
    """From the change set `first` on, for `keys` and for the features that changed `near` some shapes."""

    def __init__(self, store: Store, first: int, keys: Ints, near: Sequence[Shape], within_m: float) -> None:
        since, wanted = {"first": first}, key_table(keys)
        boxes = widened(shapely.bounds(np.array([*filter(None, near)], object)).reshape(-1, 4), within_m)[1]
        former = store.arrow(_FORMER, since, wanted=wanted, box=pa.table([*boxes.T], [*BBOX]))
        everything = arrays.distinct(keys, to_numpy(former["feature_key"]))
        present = FeatureRows.of(store).read_keys(f"{_STATE}, snapshot_key", everything)
        self.before = _states(present.filter(to_numpy(present["snapshot_key"]) < first)) | _states(former)
        self.after = _states(present)
        self._edits = {each["key"]: each for each in store.records(_EDITS, since, wanted=wanted)}
        elements = store.shared(ElementTables).current(keys).to_pylist()
        self._parts = {each["key"]: {*(each["refs"] or ())} for each in elements}
        # A relation may be at fault without ever being a feature.
        if others := [key for key in keys[type_of(keys) == RELATION].tolist() if key not in self.after]:
            for key, shape in zip(others, shapes_of_elements(store, np.array(others)), strict=True):
                self.after |= {key: State(frozenset(), shape)} if shape else {}
                if not self._edits.get(key, {}).get("is_created"):
                    self.before.setdefault(key, State(frozenset(), None))

    def classes(self, key: int) -> frozenset[str]:
        return self.after[key].classes if key in self.after else frozenset()

    def shapes(self, key: int) -> tuple[Shape, Shape]:
        """Before and after."""
        old, now = self.before.get(key), self.after.get(key)
        return old.shape if old else None, now.shape if now else None

    def replaces(self, new: int, old: int) -> bool:
        """Whether `new` got nodes that `old` gave up, or one upload deleted `old` and drew `new`.

        Different relations often share members and uploads, so one must have got all its members that way.
        """
        if not (new in self._edits and old in self._edits):
            return False
        taker, giver = self._edits[new], self._edits[old]
        gained, lost = self._parts[new] - {*taker["had"]}, {*giver["had"]} - self._parts[old]
        if RELATION in (type_of(new), type_of(old)):
            return type_of(new) == type_of(old) and bool(gained) and self._parts[new] == gained & lost
        is_redrawn = taker["created_by"] is not None and taker["created_by"] == giver["deleted_by"]
        return is_redrawn or bool(gained & lost)


def _states(rows: pa.Table) -> dict[int, State]:
    return {
        each["feature_key"]: State(frozenset(each["classes"] or ()), shapely.from_wkb(each["wkb"]))
        for each in rows.to_pylist()
    }
