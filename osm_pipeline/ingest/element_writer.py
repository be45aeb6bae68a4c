"""Changes the stored elements within one change set, and remembers what happened to each."""

from functools import cache

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline.features.boundary_rings import are_boundaries
from osm_pipeline.features.dependents import Effect
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.member_changes import record_members
from osm_pipeline.model.elements import AUTHORSHIP, ELEMENTS, SUBSTANCE
from osm_pipeline.model.keys import RELATION, WAY, type_of
from osm_pipeline.store.elements.packed_tables import needs_a_row
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.elements.tombstones import note_higher_versions


class ElementWriter:
    def __init__(self, draft: Draft, tables: ElementTables) -> None:
        self.draft, self.tables, self.tables_before = draft, tables, tables.as_now()
        self.authors: list[pa.Table] = []  # each upstream version's key, and its mapper's own name
        self._edits, self._versions = [no_edits()], [no_edits()]

    def write(self, new: pa.Table, old: pa.Table, chosen: Flags) -> None:
        """Puts the chosen rows of `new` into force. `old` has the stored elements of the same keys."""
        if chosen.any():
            new, old = arrays.only(new, chosen), arrays.only(old, chosen)
            self.tables.write(new, self.draft.id)
            note_higher_versions(self.draft.store, old, new)
            record_members(self.draft, old, new)
            self._edits.append(described(old, new))
            self.draft.counts["elements_changed"] += len(new)

    def note_versions(self, old: pa.Table, new: pa.Table) -> None:
        """For elements that may have several versions in the change set."""
        self._versions.append(described(old, new))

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

    def count(self, changes: pa.Table, written: Flags, *, stale: Flags, unknown: Flags) -> None:
        """Accounts for every version in a file: it was either written, or ignored for one reason."""
        self.draft.counts.update(
            elements_read=len(changes),
            ignored_superseded=len(changes) - len(written),
            ignored_stale=int(stale.sum()),
            ignored_unknown_deletes=int(unknown.sum()),
            ignored_unchanged=int((~written & ~stale & ~unknown).sum()),
        )


def substance_differs(left: pa.Table, right: pa.Table) -> Flags:
    """Whether anything but the version differs. Two deleted elements are alike."""
    differs = np.logical_or.reduce([arrays.differs(left[name], right[name]) for name in SUBSTANCE])
    result: Flags = differs & (to_numpy(left["visible"]) | to_numpy(right["visible"]))
    return result


def shape_differs(left: pa.Table, right: pa.Table) -> Flags:
    """The same, apart from the tags."""
    return substance_differs(left, arrays.with_columns(right, tags=left["tags"]))


def _boundary_members(old: pa.Table, new: pa.Table) -> pa.Array:
    """For each administrative boundary, its old and its new members. For other elements, none."""
    relations = np.flatnonzero(type_of(to_numpy(new["key"])) == RELATION)
    if not len(relations):
        return arrays.lists_of(np.zeros(len(new) + 1, np.int64), arrays.NO_KEYS)
    # Each relation's old version and then its new, so that the members come in the order of their owners.
    both = pa.concat_tables([side.select(["key", "tags", "refs"]).take(relations) for side in (old, new)])
    rows = np.arange(len(both)).reshape(2, -1).T.reshape(-1)
    rows = rows[are_boundaries(both)[rows]]
    offsets, members = arrays.ragged(both["refs"].take(rows))
    counts = np.bincount(np.tile(relations, 2)[rows], np.diff(offsets), len(new)).astype(np.int64)
    return arrays.lists_of(arrays.offsets_of(counts), members)


@cache
def no_edits() -> pa.Table:
    return described(ELEMENTS.empty_table(), ELEMENTS.empty_table())


def described(old: pa.Table, new: pa.Table) -> pa.Table:
    def differs(*names: str) -> Flags:
        result: Flags = np.logical_or.reduce([arrays.differs(old[name], new[name]) for name in names])
        return result

    keys = to_numpy(new["key"])
    relinked = differs("refs", "roles")
    effects = {
        Effect.DELETED: ~to_numpy(new["visible"]),
        Effect.CREATED: ~to_numpy(old["visible"]),
        Effect.MOVED: differs("x", "y"),
        Effect.NODES_CHANGED: relinked & (type_of(keys) == WAY),
        Effect.MEMBERS_CHANGED: relinked,
        Effect.RETAGGED: differs("tags"),
    }
    return arrays.with_columns(
        new.select(["key", "x", "y", *AUTHORSHIP.names]),
        effect=np.select(list(effects.values()), list(effects), Effect.NEW_VERSION),
        may_have_row=needs_a_row(old) | needs_a_row(new),
        boundary_members=_boundary_members(old, new),
        old_x=arrays.contiguous(old["x"]),
        old_y=arrays.contiguous(old["y"]),
    )


def by_changeset(versions: pa.Table) -> pa.Table:
    """Of the elements that several OSM changesets edited, each one's version with the largest effect."""
    keys, changesets = to_numpy(versions["key"]), to_numpy(versions["changeset"])
    order = np.lexsort((to_numpy(versions["effect"]), changesets, keys))
    rows = order[np.roll(arrays.starts_of_runs(keys[order]) | arrays.starts_of_runs(changesets[order]), -1)]
    starts = arrays.starts_of_runs(keys[rows])
    return versions.take(rows[~(starts & np.roll(starts, -1))])
