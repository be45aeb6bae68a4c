"""The elements in force and upstream's, within one change set: writes either side, and keeps them apart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.features.members import parts_of
from osm_pipeline.ingest.element_writer import ElementWriter, shape_differs, substance_differs
from osm_pipeline.ingest.versions import DiffVersions, last_versions
from osm_pipeline.ingest.writer import Change
from osm_pipeline.lineage.mappers import with_kept_mappers
from osm_pipeline.lineage.removal_list import read_removals, versions_in
from osm_pipeline.model.elements import SUBSTANCE, as_elements, emptied
from osm_pipeline.model.keys import label
from osm_pipeline.region.zones import Zones
from osm_pipeline.stewardship.corrections import LACKED_BY_AN_EXTRACT, Corrections, flagged
from osm_pipeline.stewardship.quarantine import Quarantine


class Overlay:
    """For a corrected or held element, the tables have what is in force, and `corrections` has upstream's."""

    def __init__(self, change: Change) -> None:
        self.change, self.store, self._elements = change, change.store, change.elements
        self.tables, self.tables_before = change.elements.tables, change.elements.tables_before
        self.corrections, self.quarantine = Corrections(change.draft), Quarantine(change.draft)

    # ------------------------------------------------ as a stage of the core

    def keys(self) -> Ints:
        return self.corrections.keys()

    def covered(self) -> pa.Table:
        return as_elements(self.corrections.rows())

    def upstream_of(self, stored: pa.Table) -> pa.Table:
        corrected, positions = arrays.look_up(to_numpy(stored["key"]), self.keys())
        if not corrected.any():
            return stored
        rows = np.where(corrected, len(stored) + positions, np.arange(len(stored)))
        return pa.concat_tables([stored, self.covered()]).take(rows)

    def without_removed(self, changes: pa.Table) -> pa.Table:
        return _without_redacted(self._elements, changes)

    def write(self, versions: DiffVersions) -> tuple[Flags, pa.Table]:
        replaced = stored = versions.stored
        keys, version = to_numpy(stored["key"]), to_numpy(stored["version"])
        corrected, was_held = arrays.among(keys, self.keys()), self.quarantine.holds(keys)
        written = self._write_upstream(
            versions.incoming, stored, versions.upstream, corrected, versions.is_accepted
        )
        # The version of a corrected element is upstream's, so it does not name that content.
        if (is_local := corrected & (version == versions.known_version)).any():
            replaced = arrays.with_columns(stored, version=pa.array(version, mask=is_local))
        if was_held.any():  # an edit that joins others in quarantine replaces the last of those
            rows = np.arange(len(keys)) + len(keys) * (was_held & self.quarantine.holds(keys))
            replaced = pa.concat_tables([replaced, versions.upstream]).take(rows)
        return written, replaced

    def adopt(self, wanted: pa.Table) -> None:
        keys = to_numpy(wanted["key"])
        stored = self.tables.current(keys)
        corrected, upstream = arrays.among(keys, self.keys()), self.upstream_of(stored)
        revived = to_numpy(wanted["visible"]) & ~to_numpy(upstream["visible"])
        was_deleted, tombstones = self.tables.tombstones.of(keys, revived)
        self.tables.tombstones.drop(tombstones.filter(was_deleted), wanted.filter(was_deleted))
        # The extract may be wrong, so the correction is kept for when its element comes back as it was.
        lacked = corrected & to_numpy(upstream["visible"]) & ~to_numpy(wanted["visible"])
        lacked &= ~self.quarantine.guards(keys)
        self.corrections.keep_replaced(self.meant(keys[lacked]))
        self.corrections.end(keys[lacked], LACKED_BY_AN_EXTRACT)
        self.corrections.is_cut |= bool(lacked.any())
        self._write_upstream(wanted, stored, upstream, corrected & ~lacked, np.ones(len(keys), bool))

    # ------------------------------------------------ for a steward's own changes

    def note_for_the_region(self, elements: pa.Table, *, was_here: bool = False) -> None:
        """Call it before writing elements that come from no diff."""
        if len(elements):
            self.change.clipper.note_local(elements, self, was_here=was_here)

    def correct(self, changes: pa.Table, origin: str | None = None, *, was_here: bool = False) -> None:
        """Lays local content over known elements. Content equal to upstream's withdraws a correction.

        Without an `origin`, the elements come from the store's own records, and so may be any.
        """
        self.note_for_the_region(changes, was_here=was_here)
        local = last_versions(with_kept_mappers(self.store, changes))
        keys = to_numpy(local["key"])
        meant, upstream = self.meant(keys), self.upstream(keys)
        corrected, live = arrays.among(keys, self.corrections.keys()), to_numpy(upstream["visible"])
        unknown = ~(live | self.tables.tombstones.of(keys, ~live)[0] | corrected)
        if origin and (new_keys := keys[to_numpy(local["visible"]) & unknown]).size:
            raise BadInput(
                f"{origin}: {label(new_keys[0])} is not in the store, "
                "and a correction can only change known elements.",
                "Check the id, and that the element lies in the store's region."
                if Zones.read(self.store)
                else "Check the id. Add new things to OpenStreetMap itself, and they arrive with the feed.",
            )
        changed, overlays = substance_differs(local, meant), substance_differs(local, upstream)
        self.corrections.keep_replaced(meant.filter(changed & overlays & substance_differs(meant, upstream)))
        self.put(local.filter(changed & overlays), "replaced by a later correction")
        self.put(local.filter(changed & ~overlays), "withdrawn")
        self._elements.count(changes, changed, stale=np.zeros_like(changed), unknown=unknown & ~changed)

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
        self.corrections.end(keys[arrays.among(keys, self.corrections.keys())], because)
        self.corrections.cover(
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
        self._elements.write(elements, stored, substance_differs(elements, stored) | new_version)

    def rewrite(self, elements: pa.Table) -> None:
        """Changes what lies over upstream's elements, while the same corrections and cases go on standing."""
        self._elements.write(
            elements, self.tables.current(to_numpy(elements["key"])), np.ones(len(elements), bool)
        )

    def upstream(self, keys: Ints) -> pa.Table:
        """As upstream has them. A deleted element has the version of its delete."""
        upstream = self.upstream_of(self.tables.current(keys))
        was_deleted, tombstones = self.tables.tombstones.of(keys, ~to_numpy(upstream["visible"]))
        version = np.where(was_deleted, to_numpy(tombstones["version"]), to_numpy(upstream["version"]))
        return arrays.with_columns(upstream, version=version)

    def meant(self, keys: Ints) -> pa.Table:
        """As they are in force, except that a stand-in is absent."""
        return emptied(self.tables.current(keys), self.corrections.are_stand_ins(keys))

    def meant_before(self, keys: Ints) -> pa.Table:
        """The same, as the change set found them."""
        stand_ins = flagged(self.corrections.rows_before(), "is_stand_in", keys)
        return emptied(self.tables_before.current(keys), stand_ins)

    def _write_upstream(
        self, incoming: pa.Table, stored: pa.Table, upstream: pa.Table, corrected: Flags, accepted: Flags
    ) -> Flags:
        """Returns which of the incoming elements changed what is in force, or what waits in quarantine."""
        keys, version, visible = (to_numpy(incoming[name]) for name in ("key", "version", "visible"))
        is_guarded, is_frozen = self.quarantine.guards(keys), self.quarantine.freezes(keys)
        is_stand_in = self.corrections.are_stand_ins(keys) if is_guarded.any() else is_guarded
        if (corrected := corrected & accepted).any():
            live = to_numpy(upstream["visible"])
            unversioned_edit = (version == 0) & substance_differs(incoming, upstream)
            newer = visible & (~live | (version > to_numpy(upstream["version"])) | unversioned_edit)
            self.corrections.end(keys[corrected & newer], "upstream has a newer version")
            self.corrections.end(keys[corrected & live & ~visible], "upstream deleted the element")
            stands = corrected & ~newer & (visible == live)
            self.corrections.renew_upstream(incoming.filter(stands & visible))
            accepted = accepted & ~stands
        new_version = visible & (version != to_numpy(stored["version"]))
        differs = substance_differs(incoming, stored)
        written: Flags = accepted & (new_version | differs)
        held = np.zeros_like(written)
        if is_guarded.any():
            held = written & is_guarded & differs & (is_frozen | shape_differs(incoming, stored))
            self.corrections.cover(incoming.filter(held), is_quarantine=True, is_stand_in=is_stand_in[held])
        self._elements.write(incoming, stored, written & ~held)
        return written | corrected & accepted


def are_redacted(home: Home, changes: pa.Table) -> Flags:
    versions, keys = versions_in(read_removals(home).removals), to_numpy(changes["key"])
    is_redacted, numbers = (
        arrays.among(keys, np.array(sorted(versions), np.int64)),
        to_numpy(changes["version"]),
    )
    for row in np.flatnonzero(is_redacted).tolist():
        is_redacted[row] = numbers[row] in versions[keys[row]]
    return is_redacted


def _without_redacted(elements: ElementWriter, changes: pa.Table) -> pa.Table:
    """For a diff that is applied again, as after a restore. A delete stays, without its contents.

    Only a replaced version can be redacted, so the feed always brings a later one.
    """
    if not (is_redacted := are_redacted(elements.draft.store.home, changes)).any():
        return changes
    keys, visible = to_numpy(changes["key"]), to_numpy(changes["visible"])
    # The version before stays in the store, so the delete of a part that only it used would pass for an edit.
    skipped = changes.filter(is_redacted & visible)
    before = elements.tables.current(arrays.distinct(to_numpy(skipped["key"])))
    let_go = np.setdiff1d(parts_of(before)[0], parts_of(skipped)[0])
    rows = pa.array(np.arange(len(changes)), mask=is_redacted | ~visible & arrays.among(keys, let_go))
    emptied = {name: pc.take(changes[name], rows) for name in SUBSTANCE if name != "visible"}
    count = int((is_redacted & visible).sum())
    elements.draft.counts.update(elements_read=count, ignored_stale=count)
    return arrays.with_columns(changes, **emptied).filter(~(is_redacted & visible))
