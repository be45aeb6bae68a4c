"""Keeps of a diff what a region needs, completes that from the recent diffs, and notes what stays unknown."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.dependents import are_in_use, users_of
from osm_pipeline.features.members import parts_of
from osm_pipeline.features.row_inputs import portions
from osm_pipeline.ingest.stages import Overlay
from osm_pipeline.model.keys import RELATION, WAY, type_of
from osm_pipeline.region.footprints import Footprints
from osm_pipeline.region.recent_diffs import RecentDiffs
from osm_pipeline.region.unknowns import NOTHING_UNKNOWN, Unknowns
from osm_pipeline.region.zones import Zones, save_zones
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.index.logs import Run

if TYPE_CHECKING:
    from osm_pipeline.region.stage import Region


class DiffClipper:
    """Call it before the writer gets the changes. Keys are ascending and unique throughout."""

    def __init__(self, region: "Region", zones: Zones, tables: ElementTables, overlay: Overlay) -> None:
        self._region, self._zones, self._tables, self._overlay = region, zones, tables, overlay
        self._depth = tables.store.home.settings.limits.relation_depth
        self.newly_unknown = arrays.NO_KEYS  # what the store could know before, and cannot now

    def clip(self, changes: pa.Table, created: Ints, recent: RecentDiffs) -> tuple[pa.Table, pa.Table]:
        """The rows to apply: those of the diff, and those of earlier diffs that it turns out to need."""
        few_runs = recent.current_with_its_parts()
        keys, newest = few_runs[-1].keys, few_runs[-1].rows
        is_held = self._are_held(keys)
        others = newest.filter(to_numpy(newest["visible"]) & ~is_held)
        needed = self._needed(self._tables.as_now(*few_runs), others)
        if len(
            self._overlay.keys()
        ):  # a correction may have deleted the parts that say where an element lies
            upstream = self._tables.as_now(run_of(self._overlay.covered()), *few_runs)
            needed = arrays.distinct(needed, self._needed(upstream, others))
        kept = arrays.distinct(keys[is_held | are_in_use(self._tables, keys, self._depth)], needed)
        if not len(kept):
            return changes.slice(0, 0), changes.slice(0, 0)

        view = self._tables.as_now(*(runs := recent.runs()))
        arrivals = self._arrivals(view, changes, kept[~arrays.among(kept, created)])
        users = users_of(view, arrivals, self._depth)
        users = self._needed(view, view.fetch(users[~self._are_held(users)]))
        arrivals = arrays.distinct(arrivals, users)
        parts = self._note_unknowns(
            view, arrays.distinct(kept, users), arrivals[~recent.created(arrivals)], runs
        )
        wanted = arrays.distinct(kept, users, parts)
        earlier = view.current(wanted[~arrays.among(wanted, keys) & ~self._are_held(wanted)])
        return _with_passing_parts(changes, wanted, keys[~to_numpy(newest["visible"])]), earlier.filter(
            earlier["visible"]
        )

    def note_correction(self, changes: pa.Table, was_here: bool) -> None:
        """A correction too can drag a node in, or use one that the store has never held."""
        run = run_of(changes)
        view = self._tables.as_now(run)
        arrivals = arrays.NO_KEYS if was_here else self._arrivals(view, changes, run.keys)
        self._note_unknowns(view, run.keys, arrivals, [run])

    def _are_held(self, keys: Ints) -> Flags:
        return self._tables.have(keys) | arrays.among(keys, self._overlay.keys())

    def _needed(self, view: ElementTables, elements: pa.Table) -> Ints:
        found, zones = [arrays.NO_KEYS], self._zones
        local = replace(zones, holds_all_areas=False) if zones.holds_all_areas else zones
        for portion in filter(len, portions(elements)):
            footprints = Footprints(view, portion, self._depth)
            needed = footprints.are_needed(local, NOTHING_UNKNOWN)
            found.append(footprints.keys[needed])
            if self._zones.holds_all_areas and (footprints.are_boundaries & ~needed).any():
                self._give_up_far_areas(local)
        return arrays.distinct(*found)

    def _give_up_far_areas(self, zones: Zones) -> None:
        """The first boundary to be dropped makes the area of every far point unknown. It happens once."""
        store, self._zones, self._region.zones = self._tables.store, zones, zones
        save_zones(store, zones)
        rows = store.arrow("SELECT feature_key, point_lon, point_lat FROM fact_feature")
        points = np.stack([to_numpy(rows["point_lon"]), to_numpy(rows["point_lat"])] * 2, axis=1)
        far = to_numpy(rows["feature_key"])[~zones.know_the_areas_in(points)]
        self.newly_unknown = arrays.distinct(self.newly_unknown, far, self._region.outside_areas.keys)

    def _arrivals(self, view: ElementTables, changes: pa.Table, edited: Ints) -> Ints:
        """The old elements that reach into the buffer after these edits, and did not before."""
        known = self._in_the_buffer(self._tables, edited)
        if len(corrected := edited[arrays.among(edited, self._overlay.keys())]):
            upstream = self._tables.as_now(run_of(self._overlay.covered()))
            known = arrays.distinct(known, self._in_the_buffer(upstream, corrected))
        if not len(keys := edited[~arrays.among(edited, known)]):
            return keys
        users = users_of(self._tables, keys, self._depth)
        keys = arrays.distinct(keys, users[~arrays.among(users, self._in_the_buffer(self._tables, users))])
        keys = self._in_the_buffer(view, keys)
        # Nothing uses a deleted element, so all that uses one which is restored comes with it.
        was_deleted, tombstones = self._tables.tombstones.of(keys, ~self._tables.have(keys))
        first_versions = to_numpy(arrays.aligned(changes.sort_by("version"), "key", keys)[1]["version"])
        arrivals: Ints = keys[~(was_deleted & (first_versions <= to_numpy(tombstones["version"]) + 1))]
        return arrivals

    def _in_the_buffer(self, tables: ElementTables, keys: Ints) -> Ints:
        if not len(keys):
            return keys
        footprints = Footprints.of_keys(tables, keys, self._depth)
        return footprints.keys[footprints.meet(self._zones.buffer)]

    def _note_unknowns(self, view: ElementTables, edited: Ints, arrivals: Ints, runs: list[Run]) -> Ints:
        """Returns the parts of the edited elements, and of the stored routes that hold them."""
        routes = users_of(self._tables, edited[type_of(edited) == RELATION], self._depth)
        keys = arrays.distinct(edited[type_of(edited) >= WAY], routes)
        before, after = (Footprints.of_keys(tables, keys, self._depth) for tables in (self._tables, view))
        missing, owners = after.missing
        # A part that was missing before, or that a diff has deleted, would be missing from any store.
        is_unknown = ~arrays.among(missing, arrays.distinct(before.missing[0]))
        for run in runs:
            is_unknown &= ~arrays.among(missing, run.keys)
        is_unknown |= arrays.among(missing, self._region.unknowns.parts)
        near_ways = before.keys[before.meet(self._zones.near) & (type_of(before.keys) == WAY)]
        was_near = is_unknown & arrays.among(after.keys[owners], near_ways)
        unknowns = Unknowns(
            arrays.distinct(missing[is_unknown]), arrays.distinct(missing[was_near]), arrivals
        )
        self._region.unknowns, news = unknowns.add_to(self._tables.store, self._region.unknowns)
        self.newly_unknown = arrays.distinct(self.newly_unknown, news)
        return after.parts_of(after.keys >= 0)


def _with_passing_parts(changes: pa.Table, wanted: Ints, deleted: Ints) -> pa.Table:
    """The wanted rows, and for a revert the parts that only their earlier versions in the diff use."""
    while True:
        rows = changes.filter(arrays.among(to_numpy(changes["key"]), wanted))
        parts = arrays.distinct(parts_of(rows)[0])
        if not len(more := parts[arrays.among(parts, deleted) & ~arrays.among(parts, wanted)]):
            return rows
        wanted = arrays.distinct(wanted, more)
