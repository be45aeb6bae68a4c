"""Finds the features that a correction or a case leaves less whole than upstream has them."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.class_views import has_mapping
from osm_pipeline.features.dependents import users_of
from osm_pipeline.features.mapping import Mapping, mapping_of
from osm_pipeline.features.members import all_parts
from osm_pipeline.features.row_inputs import gather, portions
from osm_pipeline.features.rows import build
from osm_pipeline.ingest.element_writer import shape_differs
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.checks import Discrepancy
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import NODE, examples, type_of
from osm_pipeline.stewardship.corrections import standing
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.live import Store

NO_FEATURE, WHOLE, PARTLY_BUILT, NOT_BUILT = range(4)


class Breaks:
    """Compares the elements in force with upstream's, as they are now. Keys are ascending and unique."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._mapping = overlay, overlay.change.memory.mapping
        self._depth = overlay.store.home.settings.limits.relation_depth
        upstream = as_elements(overlay.corrections.rows())
        self._upstream = overlay.tables.as_now(run_of(upstream))
        self._covered = to_numpy(upstream["key"])
        stored = overlay.tables.current(self._covered)
        self._reshaped = self._covered[shape_differs(stored, upstream)]
        self._hidden = self._covered[to_numpy(upstream["visible"]) & ~to_numpy(stored["visible"])]

    def among(self, keys: Ints | None = None) -> Ints:
        """The features that are less whole, among these or among all."""
        tables = self._overlay.tables
        exposed = arrays.distinct(self._covered, users_of(tables, self._reshaped, self._depth))
        exposed = exposed[type_of(exposed) != NODE]
        if keys is not None:
            exposed = exposed[arrays.among(exposed, keys)]
        broken: Ints = exposed[self._are_less_whole(tables, exposed)]
        return broken

    def unexcused(self, keys: Ints | None = None) -> Ints:
        """Without those that a steward asked for, or that a case keeps in their last good state."""
        broken, overlay = self.among(keys), self._overlay
        if len(broken):
            broken = broken[~arrays.among(broken, asked_breaks(overlay.store))]
        return broken[~overlay.quarantine.guards_all_of(overlay.tables, broken)]

    def causes(self, feature: int) -> Ints:
        """The elements whose difference from upstream may bear on it."""
        key = np.array([feature])
        parts = arrays.distinct(*(all_parts(side, key) for side in (self._overlay.tables, self._upstream)))
        return parts[
            arrays.among(parts, arrays.distinct(self._reshaped, self._covered[self._covered == key]))
        ]

    def would_mend(self, feature: int, elements: pa.Table) -> bool:
        view = self._overlay.tables.as_now(run_of(elements))
        return not self._are_less_whole(view, np.array([feature]))[0]

    def _are_less_whole(self, tables: ElementTables, keys: Ints) -> Flags:
        ours = wholeness(tables, keys, self._mapping)
        found = ours > WHOLE
        theirs = wholeness(self._upstream, keys[found], self._mapping)
        hidden = self._hidden[~tables.have(self._hidden)] if found.any() else arrays.NO_KEYS
        # A route may lack members on both sides, and yet lack more here.
        lacks_more = arrays.among(keys[found], users_of(tables, hidden, self._depth))
        found[found] = (theirs != NO_FEATURE) & ((ours[found] > theirs) | lacks_more)
        return found


def features_left_broken(writer: Writer) -> list[Discrepancy]:
    """Checks the law for every feature. It costs by the number of corrections."""
    if not len(standing(writer.store)) or not has_mapping(writer.store, mapping_of(writer.store.home)):
        return []
    what = "it is less whole than upstream has it, through a correction or a case on"
    with writer.change_set("reconstruction", dry_run=True) as change:
        breaks = Breaks(Overlay(change))
        return [
            Discrepancy("less_whole_than_upstream", f"{what} {examples(breaks.causes(key).tolist())}", key)
            for key in breaks.unexcused().tolist()
        ]


def wholeness(tables: ElementTables, keys: Ints, mapping: Mapping) -> Ints:
    """For each key, one of the four grades, by what the row builder makes of it."""
    grades = np.full(len(keys), NO_FEATURE)
    for portion in filter(len, portions(tables.fetch(keys))):
        rows = build(gather(tables, portion, mapping, tables.store.home.settings.limits))
        is_built, has_problem = (
            arrays.among(keys, np.sort(to_numpy(each["feature_key"])))
            for each in (rows.features, rows.problems)
        )
        grades += np.select([has_problem & is_built, has_problem, is_built], [PARTLY_BUILT, NOT_BUILT, WHOLE])
    return grades


def asked_breaks(store: Store) -> Ints:
    return arrays.distinct(to_numpy(store.arrow("FROM internal.asked_break")["feature_key"]))


def note_asked_breaks(store: Store, keys: Ints) -> None:
    store.append("internal.asked_break", pa.table({"feature_key": keys}))


def forget_asked_breaks(store: Store, keys: Ints) -> None:
    if len(keys):
        store.execute(
            "DELETE FROM internal.asked_break WHERE feature_key IN (FROM ended)", ended=key_table(keys)
        )
