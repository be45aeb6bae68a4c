"""Which of a change file's versions count: the rules for repeats, stale versions and reused ids."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.members import shaping_parts_of
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.stages import Diff, Overlay
from osm_pipeline.lineage.element_edits import Versions
from osm_pipeline.lineage.mappers import with_kept_mappers
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import NODE, id_of, label, type_of

_TIME = ELEMENTS.field("edited_at").type
_NO_TIME = np.iinfo(np.int64).max


class DiffVersions:
    """What the rules make of a diff. Its tables and flags have a row for each element, by ascending key."""

    def __init__(self, elements: ElementWriter, diff: Diff, overlay: Overlay) -> None:
        self._elements, self._tables, self._diff, self._overlay = elements, elements.tables, diff, overlay
        changes = with_kept_mappers(elements.draft.store, diff.changes)
        self._ordered, self._is_newest, reused_in_file = _in_order(changes, diff.origin, diff.allow_reuse)
        incoming = arrays.only(self._ordered, self._is_newest)
        keys, version, visible = (to_numpy(incoming[name]) for name in ("key", "version", "visible"))
        self.stored = self._tables.current(keys)
        self.upstream = overlay.upstream_of(self.stored)
        live = to_numpy(self.upstream["visible"])
        self._was_deleted, self._tombstones = was_deleted, tombstones = self._tables.tombstones.of(
            keys, ~live
        )

        reused = _reuses(incoming, tombstones)
        reused &= ~(to_numpy(tombstones["backdated"], False) & (version == to_numpy(tombstones["version"])))
        if reused.any() and not diff.allow_reuse:
            row = reused.argmax()
            raise _reuse_refused(diff.origin, keys[row], version[row], tombstones["version"][row].as_py())
        self._is_reused = reused = reused | reused_in_file[self._is_newest]
        self.known_version = known = np.where(
            live, to_numpy(self.upstream["version"]), to_numpy(tombstones["version"])
        )
        self._is_stale = stale = (version > 0) & (version < known) & ~reused & ~_returns(incoming, tombstones)

        is_new = ~stale & (version >= known if diff.is_replayed else version > known)
        visible = visible | self._still_in_use(incoming, ~stale, is_new & _may_be_edits(incoming, live))
        self.incoming = arrays.with_columns(incoming, visible=visible)
        self.is_accepted: Flags = ~stale & (visible | live | was_deleted)
        self.unseen: Ints = keys[visible & ~live & ~was_deleted]  # the keys that the store had never seen
        self.reuses_an_id = bool(reused.any())

    def record(self, written: Flags, replaced: pa.Table) -> None:
        """Writes the tombstones, the counts and the edits."""
        elements, changes, ordered = self._elements, self._diff.changes, self._ordered
        elements.authors.append(changes.select(["key", "mapper"]))
        self._renew_tombstones()
        # An element that the diff both creates and deletes is no sign of missing data.
        created = arrays.distinct(to_numpy(changes["key"])[to_numpy(changes["visible"])])
        unknown = ~self._is_stale & ~self.is_accepted
        counted = ~(unknown & arrays.among(to_numpy(self.incoming["key"]), created))
        elements.count(changes, written[counted], stale=self._is_stale[counted], unknown=unknown[counted])

        were_visible = to_numpy(ordered["visible"]).copy()
        were_visible[self._is_newest] = to_numpy(self.incoming["visible"])
        ordered = arrays.with_columns(ordered, visible=were_visible)
        versions = Versions.of(
            ordered, replaced, np.where(self._is_reused, 0, self.known_version), written | ~counted
        )
        versions.record(elements.draft, with_ignored=not self._diff.is_replayed)
        starts = arrays.starts_of_runs(to_numpy(ordered["key"]))
        # Replayed diffs share a change set, so any of their versions may turn out to be one of several.
        if (
            several := versions.is_applied & (self._diff.is_replayed | ~(starts & np.roll(starts, -1)))
        ).any():
            elements.note_versions(versions.before.filter(several), ordered.filter(several))

    def _renew_tombstones(self) -> None:
        incoming, draft, tombstones = self.incoming, self._elements.draft, self._tables.tombstones
        if (are_outdated := self.is_accepted & self._was_deleted).any():
            tombstones.drop(self._tombstones.filter(are_outdated), incoming.filter(are_outdated))
        deletes = arrays.with_columns(
            incoming.select(["key", "edited_at"]),
            version=np.maximum(to_numpy(incoming["version"]), self.known_version),
            backdated=_backdated(incoming, draft.before.source_time),
            change_set_id=np.full(len(incoming), draft.id),
        )
        tombstones.add(deletes.filter(self.is_accepted & ~to_numpy(incoming["visible"])))

    def _still_in_use(self, incoming: pa.Table, accepted: Flags, deletes: Flags) -> Flags:
        """Those of `deletes` that a way or relation uses once the accepted elements are in place.

        OSM lets nobody delete such an element. It is how openstreetmap.fr reports an edit outside its region.
        """
        in_use = np.zeros(len(incoming), bool)
        if not deletes.any():
            return in_use
        keys = to_numpy(incoming["key"])
        is_node = type_of(keys) == NODE
        parents = arrays.distinct(
            self._tables.possible_ways(id_of(keys[deletes & is_node])),
            self._tables.possible_relations(keys[deletes & ~is_node]),
        )
        unedited = self._overlay.upstream_of(
            self._tables.current(parents[~arrays.among(parents, keys[accepted])])
        )
        users = pa.concat_tables([unedited, incoming.filter(accepted)])
        users = users.filter(users["visible"])
        while (
            found := deletes & ~in_use & arrays.among(keys, arrays.distinct(shaping_parts_of(users)[0]))
        ).any():
            in_use |= found
            users = incoming.filter(found)
        return in_use


def newest_versions(changes: pa.Table, origin: str, allow_reuse: bool) -> tuple[pa.Table, Flags]:
    """One row for each element, by ascending key: its highest version, and of equals the last in the file.

    Also whether the file itself deletes the element and reuses its id.
    """
    ordered, is_newest, reused = _in_order(changes, origin, allow_reuse)
    return arrays.only(ordered, is_newest), reused[is_newest]


def _in_order(changes: pa.Table, origin: str, allow_reuse: bool) -> tuple[pa.Table, Flags, Flags]:
    """The rows by key and then by age. For each, whether it is its element's newest, and whether a reuse."""
    keys, versions = to_numpy(changes["key"]), to_numpy(changes["version"])
    lives = _reuses_in_file(changes, origin, allow_reuse)
    order = np.lexsort((versions, lives, keys))
    return changes.take(order), np.roll(arrays.starts_of_runs(keys[order]), -1), lives[order]


def last_versions(changes: pa.Table) -> pa.Table:
    """One row for each element, by ascending key: the last in the file, whatever its version."""
    return changes.take(arrays.last_of_each(to_numpy(changes["key"])))


def _reuses(incoming: pa.Table, deleted: pa.Table) -> Flags:
    """Whether each element comes back later than its delete, yet with no higher version."""
    versions = to_numpy(incoming["version"])
    later = to_numpy(incoming["edited_at"].cast(pa.int64())) > to_numpy(
        deleted["edited_at"].cast(pa.int64()), _NO_TIME
    )
    result: Flags = (
        to_numpy(incoming["visible"]) & later & (versions > 0) & (versions <= to_numpy(deleted["version"]))
    )
    return result


def _returns(incoming: pa.Table, deleted: pa.Table) -> Flags:
    """Whether each element comes back as it was before a delete that was made up when it left the region.

    `osmium derive-changes --increment-version` gives that delete the next version and the old time.
    """
    same_time = to_numpy(pc.equal(incoming["edited_at"], deleted["edited_at"].cast(_TIME)), False)
    one_below = to_numpy(incoming["version"]) + 1 == to_numpy(deleted["version"])
    result: Flags = to_numpy(incoming["visible"]) & same_time & one_below
    return result


def _backdated(incoming: pa.Table, source_time: datetime | None) -> Flags:
    """Whether each element is no newer than the data that it is applied to."""
    result: Flags = to_numpy(pc.less_equal(incoming["edited_at"], pa.scalar(source_time, _TIME)), False)
    return result


def _may_be_edits(incoming: pa.Table, live: Flags) -> Flags:
    """The deletes that carry a node's location, or the nodes or members of an element that the store has."""
    has_references = np.diff(arrays.ragged(incoming["refs"])[0]) > 0
    result: Flags = ~to_numpy(incoming["visible"]) & (
        to_numpy(incoming["x"].is_valid()) | has_references & live
    )
    return result


def _reuse_refused(origin: str, key: int, version: int, deleted_version: int) -> BadInput:
    return BadInput(
        f"{origin} reuses an identifier: {label(key)} was deleted at version {deleted_version}, "
        f"and comes back later at version {version}.",
        "OSM never does that, so check the feed. To accept it, on the record: "
        "`osm-pipeline update --allow-reuse --actor NAME`. `osm-pipeline apply` takes the same flags.",
    )


def _reuses_in_file(changes: pa.Table, origin: str, allow_reuse: bool) -> Flags:
    """The rows that reuse an id which this same file has deleted."""
    keys = to_numpy(changes["key"])
    deletes = np.flatnonzero(~to_numpy(changes["visible"]))
    _, deleted = arrays.aligned(
        arrays.with_columns(changes.select(["key", "version", "edited_at"]).take(deletes), row=deletes),
        "key",
        keys,
    )
    reused = _reuses(changes, deleted) & (np.arange(len(keys)) > to_numpy(deleted["row"]))
    if reused.any() and not allow_reuse:
        row = np.flatnonzero(reused)[0]
        raise _reuse_refused(
            origin, keys[row], changes["version"][row].as_py(), deleted["version"][row].as_py()
        )
    return reused
