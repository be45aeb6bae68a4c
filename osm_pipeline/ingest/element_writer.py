"""Changes the stored elements within one change set, and remembers what happened to each."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.members import shaping_parts_of
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest import version_rules
from osm_pipeline.ingest.diff_versions import Versions
from osm_pipeline.ingest.element_effects import (
    by_changeset,
    described,
    no_edits,
    shape_differs,
    substance_differs,
)
from osm_pipeline.ingest.guards.quarantine import Quarantine
from osm_pipeline.ingest.overlay import LACKED_BY_AN_EXTRACT, Overlay, covered_by_corrections, flagged
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.mappers import with_kept_mappers
from osm_pipeline.model.elements import emptied
from osm_pipeline.model.keys import NODE, id_of, label, type_of
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.elements.tombstones import add_tombstones, drop_tombstones, tombstones_of


class ElementWriter:
    """Writes elements. For a corrected one, the tables hold the correction and keep upstream's apart."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._db = draft.store
        self.tables = ElementTables(draft.store)
        self.overlay, self.quarantine = Overlay(draft), Quarantine(draft)
        self.authors: list[pa.Table] = []  # each upstream version's key, and its mapper's own name
        self.tables_before = self.tables.as_now()
        self._edits, self._versions = [no_edits()], [no_edits()]
        # The rest is for a regional store. Keys ascend.
        self.zones_before = Zones.of(draft.store)
        self.by_a_new_outline = arrays.NO_KEYS  # the features that came or went because the region changed
        self.first_seen = arrays.NO_KEYS  # old elements that the store did not hold before
        self.newly_unknown = arrays.NO_KEYS  # what the store could know before the change set, and cannot now

    def apply_diff(
        self, changes: pa.Table, origin: str, allow_reuse: bool = False, *, replayed: bool = False
    ) -> tuple[bool, Ints]:
        """Applies upstream changes by the version rules. A `replayed` diff is one that the store may have.

        Returns whether an identifier was reused, and the keys of the elements that the store had never seen.
        """
        self.authors.append(changes.select(["key", "mapper"]))
        changes = with_kept_mappers(self._db, changes)
        ordered, is_newest, reused_in_file = version_rules.in_order(changes, origin, allow_reuse)
        incoming, reused_in_file = arrays.only(ordered, is_newest), reused_in_file[is_newest]
        keys, version, visible = (to_numpy(incoming[name]) for name in ("key", "version", "visible"))
        stored = self.tables.current(keys)
        corrected, upstream = self._upstream(stored)
        live = to_numpy(upstream["visible"])
        was_deleted, tombstones = tombstones_of(self._db, keys, ~live)

        reused = version_rules.reuses(incoming, tombstones)
        reused &= ~(to_numpy(tombstones["backdated"], False) & (version == to_numpy(tombstones["version"])))
        if reused.any() and not allow_reuse:
            row = reused.argmax()
            raise version_rules.reuse_refused(
                origin, keys[row], version[row], tombstones["version"][row].as_py()
            )
        reused |= reused_in_file
        known_version = np.where(live, to_numpy(upstream["version"]), to_numpy(tombstones["version"]))
        stale = (
            (version > 0) & (version < known_version) & ~reused & ~version_rules.returns(incoming, tombstones)
        )

        is_new = ~stale & (version >= known_version if replayed else version > known_version)
        visible = visible | self._still_in_use(
            incoming, ~stale, is_new & version_rules.may_be_edits(incoming, live)
        )
        incoming = arrays.with_columns(incoming, visible=visible)
        accepted = ~stale & (visible | live | was_deleted)

        self._drop_tombstones(tombstones, incoming, accepted & was_deleted)
        deletes = arrays.with_columns(
            incoming.select(["key", "edited_at"]),
            version=np.maximum(version, known_version),
            backdated=version_rules.backdated(incoming, self.draft.before.source_time),
            change_set_id=np.full(len(keys), self.draft.id),
        )
        add_tombstones(self._db, deletes.filter(accepted & ~visible))
        # The version of a corrected element is upstream's, so it does not name that content.
        is_local = corrected & (to_numpy(stored["version"]) == known_version)
        was_held = self.quarantine.holds(keys)
        written = self._write_upstream(incoming, stored, upstream, corrected, accepted)
        # An element that the diff both creates and deletes is no sign of missing data.
        created = arrays.distinct(to_numpy(changes["key"])[to_numpy(changes["visible"])])
        unknown = ~stale & ~accepted
        counted = ~(unknown & arrays.among(keys, created))
        self._count(changes, written[counted], stale=stale[counted], unknown=unknown[counted])

        if is_local.any():
            stored = arrays.with_columns(stored, version=pa.array(to_numpy(stored["version"]), mask=is_local))
        if was_held.any():  # an edit that joins others in quarantine replaces the last of those
            rows = np.arange(len(keys)) + len(keys) * (was_held & self.quarantine.holds(keys))
            stored = pa.concat_tables([stored, upstream]).take(rows)
        if (visible != to_numpy(ordered["visible"])[is_newest]).any():
            were_visible = to_numpy(ordered["visible"])
            were_visible[is_newest] = visible
            ordered = arrays.with_columns(ordered, visible=were_visible)
        is_news = written | ~counted
        self._record(Versions.of(ordered, stored, np.where(reused, 0, known_version), is_news), replayed)
        return bool(reused.any()), keys[visible & ~live & ~was_deleted]

    def adopt(self, wanted: pa.Table) -> None:
        """Makes upstream's elements be these, whatever their versions. Keys are ascending and unique."""
        keys = to_numpy(wanted["key"])
        stored = self.tables.current(keys)
        corrected, upstream = self._upstream(stored)
        revived = to_numpy(wanted["visible"]) & ~to_numpy(upstream["visible"])
        was_deleted, tombstones = tombstones_of(self._db, keys, revived)
        self._drop_tombstones(tombstones, wanted, was_deleted)
        # The extract may be wrong, so the correction is kept for when its element comes back as it was.
        lacked = corrected & to_numpy(upstream["visible"]) & ~to_numpy(wanted["visible"])
        lacked &= ~self.quarantine.guards(keys)
        self.overlay.keep_replaced(self.meant(keys[lacked]))
        self.overlay.end(keys[lacked], LACKED_BY_AN_EXTRACT)
        self.overlay.is_cut |= bool(lacked.any())
        self._write_upstream(wanted, stored, upstream, corrected & ~lacked, np.ones(len(keys), bool))

    def correct(self, changes: pa.Table, origin: str | None) -> None:
        """Lays local content over known elements. Content equal to upstream's withdraws a correction."""
        local = version_rules.last_versions(with_kept_mappers(self._db, changes))
        keys = to_numpy(local["key"])
        meant, upstream = self.meant(keys), self.upstream(keys)
        corrected, live = arrays.among(keys, self.overlay.keys()), to_numpy(upstream["visible"])
        unknown = ~(live | tombstones_of(self._db, keys, ~live)[0] | corrected)
        if origin and (new_keys := keys[to_numpy(local["visible"]) & unknown]).size:
            raise BadInput(
                f"{origin}: {label(new_keys[0])} is not in the store, "
                "and a correction can only change known elements.",
                "Check the id, and that the element lies in the store's region."
                if self.zones_before
                else "Check the id. Add new things to OpenStreetMap itself, and they arrive with the feed.",
            )
        changed, overlays = substance_differs(local, meant), substance_differs(local, upstream)
        self.overlay.keep_replaced(meant.filter(changed & overlays & substance_differs(meant, upstream)))
        self.put(local.filter(changed & overlays), "replaced by a later correction")
        self.put(local.filter(changed & ~overlays), "withdrawn")
        self._count(changes, changed, stale=np.zeros_like(changed), unknown=unknown & ~changed)

    def put(
        self,
        elements: pa.Table,
        because: str,
        *,
        is_quarantine: bool = False,
        is_stand_in: bool = False,
        made_by: Ints | None = None,
    ) -> None:
        """Puts these contents into force, over upstream's where they differ. Keys are ascending and unique.

        What lay over them until now ends, with `because` as its reason.
        """
        if not len(keys := to_numpy(elements["key"])):
            return
        stored, upstream = self.tables.current(keys), self.upstream(keys)
        overlays = substance_differs(elements, upstream) | is_stand_in
        self.overlay.end(keys[arrays.among(keys, self.overlay.keys())], because)
        self.overlay.cover(
            upstream.filter(overlays),
            is_quarantine=is_quarantine,
            is_stand_in=is_stand_in,
            made_by=None if made_by is None else made_by[overlays],
        )
        version = to_numpy(upstream["version"])
        # A last good state keeps its own version, and so does a stand-in where upstream's is unknown.
        keeps_its_own = overlays & (is_quarantine | is_stand_in & (version == 0))
        version = np.where(keeps_its_own, to_numpy(elements["version"]), version)
        elements = arrays.with_columns(elements, version=version)
        new_version = to_numpy(elements["visible"]) & (version != to_numpy(stored["version"]))
        self._write(elements, stored, substance_differs(elements, stored) | new_version)

    def rewrite(self, elements: pa.Table) -> None:
        """Changes what lies over upstream's elements, while the same corrections and cases go on standing."""
        self._write(elements, self.tables.current(to_numpy(elements["key"])), np.ones(len(elements), bool))

    def upstream(self, keys: Ints) -> pa.Table:
        """As upstream has them. A deleted element has the version of its delete."""
        upstream = self._upstream(self.tables.current(keys))[1]
        was_deleted, tombstones = tombstones_of(self._db, keys, ~to_numpy(upstream["visible"]))
        version = np.where(was_deleted, to_numpy(tombstones["version"]), to_numpy(upstream["version"]))
        return arrays.with_columns(upstream, version=version)

    def meant(self, keys: Ints) -> pa.Table:
        """As they are in force, except that a stand-in is absent."""
        return emptied(self.tables.current(keys), self.overlay.are_stand_ins(keys))

    def meant_before(self, keys: Ints) -> pa.Table:
        """The same, as the change set found them."""
        stand_ins = flagged(self.overlay.rows_before(), "is_stand_in", keys)
        return emptied(self.tables_before.current(keys), stand_ins)

    def edits(self) -> pa.Table:
        """What happened to each element written, by ascending key. Of several, the largest effect counts."""
        if len(self._edits) == 2:  # one write, as most change sets have
            return self._edits[1]
        edits = pa.concat_tables(self._edits).combine_chunks()
        keys = to_numpy(edits["key"])
        order = np.lexsort((to_numpy(edits["effect"]), keys))
        starts = arrays.starts_of_runs(keys[order])
        firsts = np.flatnonzero(starts)
        offsets, members = arrays.ragged(edits["boundary_members"].take(order))
        return arrays.with_columns(
            edits.take(order[np.roll(starts, -1)]),
            may_have_row=np.logical_or.reduceat(to_numpy(edits["may_have_row"])[order], firsts),
            boundary_members=arrays.lists_of(offsets[np.append(firsts, len(order))], members),
        )

    def versions(self) -> pa.Table:
        """Like `edits`, with a row for each OSM changeset, where several edited one element."""
        return by_changeset(pa.concat_tables(self._versions)) if len(self._versions) > 1 else no_edits()

    def _record(self, versions: Versions, replayed: bool) -> None:
        versions.record(self.draft, with_ignored=not replayed)
        starts = arrays.starts_of_runs(to_numpy(versions.rows["key"]))
        # Replayed diffs share a change set, so any of their versions may turn out to be one of several.
        if (several := versions.is_applied & (replayed | ~(starts & np.roll(starts, -1)))).any():
            self._versions.append(described(versions.before.filter(several), versions.rows.filter(several)))

    def _count(self, changes: pa.Table, written: Flags, *, stale: Flags, unknown: Flags) -> None:
        """Accounts for every version in a file: it was either written, or ignored for one reason."""
        self.draft.counts.update(
            elements_read=len(changes),
            ignored_superseded=len(changes) - len(written),
            ignored_stale=int(stale.sum()),
            ignored_unknown_deletes=int(unknown.sum()),
            ignored_unchanged=int((~written & ~stale & ~unknown).sum()),
        )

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
            self.tables.possible_ways(id_of(keys[deletes & is_node])),
            self.tables.possible_relations(keys[deletes & ~is_node]),
        )
        _, unedited = self._upstream(self.tables.current(parents[~arrays.among(parents, keys[accepted])]))
        users = pa.concat_tables([unedited, incoming.filter(accepted)])
        users = users.filter(users["visible"])
        while (
            found := deletes & ~in_use & arrays.among(keys, arrays.distinct(shaping_parts_of(users)[0]))
        ).any():
            in_use |= found
            users = incoming.filter(found)
        return in_use

    def _upstream(self, stored: pa.Table) -> tuple[Flags, pa.Table]:
        """Which of the stored elements are corrected, and all of them as upstream has them."""
        corrected, positions = arrays.look_up(to_numpy(stored["key"]), self.overlay.keys())
        if not corrected.any():
            return corrected, stored
        rows = np.where(corrected, len(stored) + positions, np.arange(len(stored)))
        return corrected, pa.concat_tables([stored, covered_by_corrections(self._db)]).take(rows)

    def _write_upstream(
        self, incoming: pa.Table, stored: pa.Table, upstream: pa.Table, corrected: Flags, accepted: Flags
    ) -> Flags:
        """Returns which of the incoming elements changed what is in force, or what waits in quarantine."""
        keys, version, visible = (to_numpy(incoming[name]) for name in ("key", "version", "visible"))
        is_guarded, is_frozen = self.quarantine.guards(keys), self.quarantine.freezes(keys)
        is_stand_in = self.overlay.are_stand_ins(keys) if is_guarded.any() else is_guarded
        if (corrected := corrected & accepted).any():
            live = to_numpy(upstream["visible"])
            unversioned_edit = (version == 0) & substance_differs(incoming, upstream)
            newer = visible & (~live | (version > to_numpy(upstream["version"])) | unversioned_edit)
            self.overlay.end(keys[corrected & newer], "upstream has a newer version")
            self.overlay.end(keys[corrected & live & ~visible], "upstream deleted the element")
            stands = corrected & ~newer & (visible == live)
            self.overlay.renew_upstream(incoming.filter(stands & visible))
            accepted = accepted & ~stands
        new_version = visible & (version != to_numpy(stored["version"]))
        differs = substance_differs(incoming, stored)
        written: Flags = accepted & (new_version | differs)
        held = np.zeros_like(written)
        if is_guarded.any():
            held = written & is_guarded & differs & (is_frozen | shape_differs(incoming, stored))
            self.overlay.cover(incoming.filter(held), is_quarantine=True, is_stand_in=is_stand_in[held])
        self._write(incoming, stored, written & ~held)
        return written | corrected & accepted

    def _write(self, new: pa.Table, old: pa.Table, chosen: Flags) -> None:
        if chosen.any():
            new, old = arrays.only(new, chosen), arrays.only(old, chosen)
            self.tables.write(new, self.draft.id)
            self._keep_higher_versions(old, new)
            self._edits.append(described(old, new))
            self.draft.counts["elements_changed"] += len(new)

    def _drop_tombstones(self, tombstones: pa.Table, successors: pa.Table, chosen: Flags) -> None:
        if chosen.any():
            drop_tombstones(self._db, tombstones.filter(chosen))
            self._keep_higher_versions(tombstones.filter(chosen), successors.filter(chosen))

    def _keep_higher_versions(self, old: pa.Table, new: pa.Table) -> None:
        if (goes_back := to_numpy(new["version"]) < to_numpy(old["version"])).any():
            self._db.append("internal.former_version", old.select(["key", "version"]).filter(goes_back))
