"""Changes the stored elements within one change set, and remembers what happened to each."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.members import parts_of
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest import version_rules
from osm_pipeline.ingest.diff_versions import Versions
from osm_pipeline.ingest.element_effects import by_changeset, described, no_edits
from osm_pipeline.ingest.guards.quarantine import Quarantine
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.mappers import with_kept_mappers
from osm_pipeline.model.elements import CONTENT, SUBSTANCE, as_elements
from osm_pipeline.model.keys import NODE, WAY, id_of, label, type_of
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.elements.tombstones import add_tombstones, drop_tombstones, tombstones_of
from osm_pipeline.store.writer import Store

_UPSTREAM_COLUMNS = [*CONTENT.names, "visible"]
_CORRECTED = "corrected keys"
_KEEP_REPLACED = """
    INSERT INTO internal.replaced_correction BY NAME
    SELECT ? AS replaced_by, if(is_quarantine, NULL, change_set_id) AS made_by, replaced.*
    FROM replaced JOIN internal.correction AS standing ON standing.key = replaced.key AND ended_by IS NULL
"""


class ElementWriter:
    """Writes elements. For a corrected one, the tables hold the correction and keep upstream's apart."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._db = draft.store
        self.tables = ElementTables(draft.store)
        self.quarantine = Quarantine(draft)
        self._edits, self._versions = [no_edits()], [no_edits()]
        # The rest is for a regional store. Keys ascend.
        self.tables_before, self.zones_before = self.tables.as_now(), Zones.of(draft.store)
        self.first_seen = arrays.NO_KEYS  # old elements that the store did not hold before
        self.newly_unknown = arrays.NO_KEYS  # what the store could know before the change set, and cannot now

    def apply_diff(
        self, changes: pa.Table, origin: str, allow_reuse: bool = False, *, replayed: bool = False
    ) -> tuple[bool, Ints]:
        """Applies upstream changes by the version rules. A `replayed` diff is one that the store may have.

        Returns whether an identifier was reused, and the keys of the elements that the store had never seen.
        """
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
        self._write_upstream(wanted, stored, upstream, corrected, np.ones(len(keys), bool))

    def correct(self, changes: pa.Table, origin: str | None) -> None:
        """Lays local content over known elements. Content equal to upstream's withdraws a correction."""
        local = version_rules.last_versions(with_kept_mappers(self._db, changes))
        keys = to_numpy(local["key"])
        stored = self.tables.current(keys)
        corrected, upstream = self._upstream(stored)
        live = to_numpy(upstream["visible"])
        was_deleted, tombstones = tombstones_of(self._db, keys, ~live)
        unknown = ~(live | was_deleted | corrected)
        if origin and (new_keys := keys[to_numpy(local["visible"]) & unknown]).size:
            raise BadInput(
                f"{origin}: {label(new_keys[0])} is not in the store, "
                "and a correction can only change known elements.",
                "Check the id, and that the element lies in the store's region."
                if self.zones_before
                else "Check the id. Add new things to OpenStreetMap itself, and they arrive with the feed.",
            )
        version = np.where(was_deleted, to_numpy(tombstones["version"]), to_numpy(upstream["version"]))
        local = arrays.with_columns(local, version=version)
        changed, overlays = _substance_differs(local, stored), _substance_differs(local, upstream)
        if len(replaced := stored.filter(changed & corrected & overlays)):
            self._db.execute(_KEEP_REPLACED, [self.draft.id], replaced=replaced.select(["key", *SUBSTANCE]))
        self._end_corrections(keys[changed & corrected & overlays], "replaced by a later correction")
        self._end_corrections(keys[changed & corrected & ~overlays], "withdrawn")
        self._cover(arrays.with_columns(upstream, version=version).filter(changed & overlays))
        self._write(local, stored, changed)
        self._count(changes, changed, stale=np.zeros_like(changed), unknown=unknown & ~changed)
        if self.quarantine.guards(keys[changed]).any():
            self.quarantine.close_if_empty("corrected")

    def release(self, upstream: pa.Table) -> None:
        """Puts these quarantined elements into force. Keys are ascending and unique."""
        keys = to_numpy(upstream["key"])
        self._end_corrections(keys, "accepted")
        self._write(upstream, self.tables.current(keys), np.ones(len(keys), bool))

    def keep_as_corrections(self, upstream: pa.Table) -> None:
        """Makes the last good state of these quarantined elements an ordinary correction."""
        self._end_corrections(to_numpy(upstream["key"]), "rejected")
        self._cover(upstream)

    def corrected_keys(self) -> Ints:
        if _CORRECTED not in self._db.kept:
            standing = self._db.arrow("SELECT key FROM internal.correction WHERE ended_by IS NULL")
            self._db.kept[_CORRECTED] = arrays.distinct(to_numpy(standing["key"]))
        keys: Ints = self._db.kept[_CORRECTED]
        return keys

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
        while (found := deletes & ~in_use & arrays.among(keys, _parts_of(users))).any():
            in_use |= found
            users = incoming.filter(found)
        return in_use

    def _upstream(self, stored: pa.Table) -> tuple[Flags, pa.Table]:
        """Which of the stored elements are corrected, and all of them as upstream has them."""
        corrected, positions = arrays.look_up(to_numpy(stored["key"]), self.corrected_keys())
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
        if (corrected := corrected & accepted).any():
            live = to_numpy(upstream["visible"])
            unversioned_edit = (version == 0) & _substance_differs(incoming, upstream)
            newer = visible & (~live | (version > to_numpy(upstream["version"])) | unversioned_edit)
            self._end_corrections(keys[corrected & newer], "upstream has a newer version")
            self._end_corrections(keys[corrected & live & ~visible], "upstream deleted the element")
            stands = corrected & ~newer & (visible == live)
            self._keep_beside_corrections(incoming.filter(stands & visible))
            accepted = accepted & ~stands
        new_version = visible & (version != to_numpy(stored["version"]))
        differs = _substance_differs(incoming, stored)
        written: Flags = accepted & (new_version | differs)
        held = np.zeros_like(written)
        if is_guarded.any():
            reshaped = _substance_differs(incoming, arrays.with_columns(stored, tags=incoming["tags"]))
            held = written & is_guarded & differs & (is_frozen | reshaped)
            self._cover(incoming.filter(held), is_quarantine=True)
            self.quarantine.close_if_empty("reverted")
        self._write(incoming, stored, written & ~held)
        return written | corrected & accepted

    def _cover(self, upstream: pa.Table, *, is_quarantine: bool = False) -> None:
        """Keeps upstream's elements apart, while the tables hold others in their place."""
        more = {"change_set_id": self.draft.id, "is_quarantine": is_quarantine}
        columns = {name: np.full(len(upstream), value) for name, value in more.items()}
        self._db.append(
            "internal.correction", arrays.with_columns(upstream.select(_UPSTREAM_COLUMNS), **columns)
        )
        self._db.kept.pop(_CORRECTED, None)

    def _keep_beside_corrections(self, upstream: pa.Table) -> None:
        # Keep the corrected version's number, because only a higher one may end the correction.
        self._db.execute(
            """UPDATE internal.correction AS c
               SET tags = u.tags, x = u.x, y = u.y, refs = u.refs, roles = u.roles
               FROM upstream AS u WHERE c.key = u.key AND c.ended_by IS NULL AND c.version = u.version""",
            upstream=upstream.select(CONTENT.names),
        )

    def _end_corrections(self, keys: Ints, because: str) -> None:
        if len(keys):
            self._db.execute(
                """UPDATE internal.correction SET ended_by = ?, ended_because = ?
                   WHERE ended_by IS NULL AND key IN (FROM ended)""",
                [self.draft.id, because],
                ended=key_table(keys),
            )
            self._db.kept.pop(_CORRECTED, None)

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


def covered_by_corrections(store: Store) -> pa.Table:
    """Upstream's elements that lie under a standing correction, by ascending key."""
    columns = ", ".join(_UPSTREAM_COLUMNS)
    return as_elements(
        store.arrow(f"SELECT {columns} FROM internal.correction WHERE ended_by IS NULL ORDER BY key")
    )


def _substance_differs(left: pa.Table, right: pa.Table) -> Flags:
    """Whether anything but the version differs. Two deleted elements are alike."""
    differs = np.logical_or.reduce([arrays.differs(left[name], right[name]) for name in SUBSTANCE])
    result: Flags = differs & (to_numpy(left["visible"]) | to_numpy(right["visible"]))
    return result


def _parts_of(users: pa.Table) -> Ints:
    """The ascending keys of these ways' nodes, and of the ways and relations in these relations."""
    parts, owners = parts_of(users)
    return arrays.distinct(parts[(type_of(to_numpy(users["key"]))[owners] == WAY) | (type_of(parts) != NODE)])
