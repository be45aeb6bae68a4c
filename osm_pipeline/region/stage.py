"""The region as a stage of the core: what a writer keeps of it, and the clipper of each change set."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.features.areas import Areas
from osm_pipeline.features.dependents import users_of
from osm_pipeline.features.rebuild import Batch
from osm_pipeline.features.row_differences import Differences
from osm_pipeline.features.row_inputs import gather, portions
from osm_pipeline.features.rows import build
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.ingest.stages import Crossings, Diff, Overlay
from osm_pipeline.ingest.versions import DiffVersions
from osm_pipeline.ingest.writer import Change
from osm_pipeline.region.clipped_rows import AllRows, RegionRows, intersect
from osm_pipeline.region.diff_clipper import DiffClipper
from osm_pipeline.region.outside_areas import OutsideAreas
from osm_pipeline.region.recent_diffs import RecentDiffs
from osm_pipeline.region.selection import needed_keys
from osm_pipeline.region.strays import count_strays, refuse_if_far_outside
from osm_pipeline.region.unknowns import Unknowns
from osm_pipeline.region.zones import Zones, save_zones
from osm_pipeline.store.elements import compaction
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.live import Store


class Region:
    """A store's own. Without `zones`, it holds a whole extract."""

    def __init__(self, store: Store) -> None:
        self._store, self.zones = store, Zones.read(store)
        self._recent: RecentDiffs | None = None

    @cached_property
    def extent(self) -> Extent:
        return Extent.read(self._store)

    @cached_property
    def unknowns(self) -> Unknowns:
        return Unknowns.read(self._store)

    @cached_property
    def outside_areas(self) -> OutsideAreas:
        return OutsideAreas(self._store)

    def recent_diffs(self, feed: str | None) -> RecentDiffs:
        if not (self._recent and self._recent.feed == feed):
            self._recent = RecentDiffs(self._store.home, feed)
        return self._recent

    def clipper(self, change: Change) -> "WholeExtract":
        return (RegionClipper if self.zones else WholeExtract)(change, self)

    def compact(self, tables: ElementTables, covered: pa.Table) -> None:
        """Dropping waits until now because an element that has left is often back soon, as after a revert."""
        store = self._store
        if not self.zones:
            compaction.compact(store)
            return
        needed = needed_keys(
            tables, self.zones, self.unknowns, store.home.settings.limits.relation_depth, covered
        )
        held = arrays.distinct(arrays.NO_KEYS, *(keys[tables.have(keys)] for keys in tables.all_keys()))
        compaction.compact(store, held[~arrays.among(held, needed)])
        with store.transaction():
            self.unknowns.only(needed).replace_in(store)


def adopt_region(change: Change, staged: Store) -> None:
    """Gives the store the staged one's region, if any. The caller must then rebuild every feature."""
    store, earlier = change.store, Zones.read(change.store)
    save_zones(store, Zones.read(staged))
    Unknowns.read(staged).replace_in(store)
    region = Region(store)
    if not region.zones:
        region.outside_areas.clear()
    clipper = region.clipper(change)
    clipper.earlier_zones = earlier
    change.memory.region, change.memory.areas, change.clipper = region, Areas(), clipper


class WholeExtract:
    """The clipper that keeps everything. It only stops a feed that covers more than the extract."""

    def __init__(self, change: Change, region: Region) -> None:
        self._change, self._region, self._store = change, region, change.store
        self.earlier_zones = region.zones  # they differ in a change set that adopts another region
        self.crossings = Crossings()

    def clip(self, diff: Diff, overlay: Overlay) -> pa.Table:
        refuse_if_far_outside(self._store.home, self._region.extent, diff)
        return diff.changes

    def note_written(self, diff: Diff, versions: DiffVersions) -> None:
        if not diff.is_replayed:
            strays = count_strays(self._change.elements, self._region.extent, diff, versions)
            self._change.draft.counts["stray_elements"] += strays

    def note_local(self, elements: pa.Table, overlay: Overlay, *, was_here: bool = False) -> None:
        pass

    def also_affected(self, edits: pa.Table) -> Ints:
        return arrays.NO_KEYS

    def rows(self) -> AllRows:
        return AllRows(self._region.outside_areas)

    def note_rows(self, batch: Batch, differences: Differences | None = None) -> None:
        self._region.outside_areas.write(batch.keys, batch.outside_areas)
        if differences is not None and (self._region.zones or self.earlier_zones):
            self._note_crossings(batch, differences)

    def _note_crossings(self, batch: Batch, differences: Differences) -> None:
        """Tells a feature that has entered or left the region from one that was created or deleted."""
        now, earlier, found = self._region.zones, self.earlier_zones, self.crossings
        keys, came, went = differences.keys, ~differences.had_row, ~differences.has_row
        taken_in, left_out = np.zeros((2, len(keys)), bool)
        if earlier and earlier is not now:
            taken_in[came] = ~intersect(earlier.outline, differences.new.filter(came))
        if now and earlier is not now:
            left_out[went] = ~intersect(now.outline, differences.old.filter(went))
        new = keys[came & ~taken_in]
        were_elsewhere = arrays.among(new, found.first_seen) | arrays.among(new, self._built_before(new))
        found.by_a_new_outline = arrays.distinct(found.by_a_new_outline, keys[taken_in | left_out])
        found.entered = arrays.distinct(found.entered, keys[taken_in], new[were_elsewhere])
        found.left = arrays.distinct(found.left, keys[left_out | went & arrays.among(keys, batch.outside)])

    def _built_before(self, keys: Ints) -> Ints:
        """Those that were features before the change set. They had no row, so they lay outside."""
        tables, found = self._change.elements.tables_before, [arrays.NO_KEYS]
        for portion in filter(len, portions(tables.fetch(keys))):
            rows = build(
                gather(tables, portion, self._change.memory.mapping, self._store.home.settings.limits)
            )
            found.append(to_numpy(rows.features["feature_key"]))
        return arrays.distinct(*found)


class RegionClipper(WholeExtract):
    def __init__(self, change: Change, region: Region) -> None:
        super().__init__(change, region)
        self._tables = change.elements.tables
        self._created = self._newly_unknown = arrays.NO_KEYS

    @property
    def _zones(self) -> Zones:
        assert self._region.zones
        return self._region.zones

    def clip(self, diff: Diff, overlay: Overlay) -> pa.Table:
        region, changes = self._region, diff.changes
        self._created = region.extent.created_in(changes)
        region.extent.note_ids(self._store, to_numpy(changes["key"]))
        recent = region.recent_diffs(diff.feed)
        recent.add(diff.sequence or 0, changes, diff.origin, self._created)
        clipper = DiffClipper(region, self._zones, self._tables, overlay)
        kept, earlier = clipper.clip(changes, self._created, recent)
        self._newly_unknown = arrays.distinct(self._newly_unknown, clipper.newly_unknown)
        dropped = len(changes) - len(kept)
        self._change.draft.counts.update(elements_read=dropped, ignored_outside=dropped)
        return pa.concat_tables([earlier, kept])

    def note_written(self, diff: Diff, versions: DiffVersions) -> None:
        old = versions.unseen[~arrays.among(versions.unseen, self._created)]
        self.crossings.first_seen = arrays.distinct(self.crossings.first_seen, old)

    def note_local(self, elements: pa.Table, overlay: Overlay, *, was_here: bool = False) -> None:
        clipper = DiffClipper(self._region, self._zones, self._tables, overlay)
        clipper.note_correction(elements, was_here)
        self._newly_unknown = arrays.distinct(self._newly_unknown, clipper.newly_unknown)

    def also_affected(self, edits: pa.Table) -> Ints:
        """The keys that may have become unknown or known without a change of geometry."""
        keys, news = to_numpy(edits["key"]), self._newly_unknown
        if not len(keys) + len(news):
            return keys
        users = users_of(self._tables, news, self._store.home.settings.limits.relation_depth)
        return arrays.distinct(keys[arrays.among(keys, self._region.unknowns.arrivals)], news, users)

    def rows(self) -> AllRows:
        return RegionRows(self._region.outside_areas, self._tables, self._zones, self._region.unknowns)
