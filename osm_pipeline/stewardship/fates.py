"""What has become of some edits: which a steward has undone or rejected, and what a revert could still do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pyarrow as pa

from osm_pipeline.lineage.history import Cause, Version
from osm_pipeline.model.elements import SUBSTANCE
from osm_pipeline.model.keys import key_sql, parse_reference
from osm_pipeline.stewardship.cases import HELD_EDITS
from osm_pipeline.stewardship.pieces import rows_in_force
from osm_pipeline.stewardship.revert_target import Target
from osm_pipeline.store.database import Database

Row = dict[str, Any]

_OF_CORRECTED_ELEMENTS = """
    SELECT * EXCLUDE (edited_at), coalesce({condition}, false) AS is_wanted FROM internal.element_edit
    WHERE is_applied AND key IN (SELECT key FROM internal.correction)
      AND key IN (SELECT key FROM internal.element_edit WHERE {condition})
    ORDER BY key, change_set_id, rowid
"""
_CORRECTIONS = """
    SELECT key, change_set_id, ended_by, ended_because, is_stand_in, reason, actor, note
    FROM internal.correction JOIN change_set USING (change_set_id)
    WHERE NOT is_quarantine AND ended_because IS DISTINCT FROM 'withdrawn'
      AND key IN (SELECT unnest(?::BIGINT[]))
    ORDER BY change_set_id
"""
_SEQUENCES = "SELECT change_set_id, sequence FROM change_set WHERE list_contains(?, change_set_id)"
_REVERTIBLE_SEQUENCE = """
    SELECT sequence FROM change_set AS own
    WHERE change_set_id = ? AND reason IN ('replication', 'reuse_override')
      AND change_set_id = (SELECT max(change_set_id) FROM change_set WHERE sequence = own.sequence)
"""
# A revert leaves an element alone if someone else's edit of it has come into force since.
_TALLY = """
    WITH edit AS (
        SELECT key, change_set_id, version, osm_changeset, mapper, before_visible,
               coalesce({condition}, false) AS is_wanted
        FROM internal.element_edit
        WHERE is_applied AND key IN (SELECT key FROM internal.element_edit WHERE {condition})),
    judged AS (
        SELECT edit.*, settled.key NOT NULL AS is_settled,
               max((change_set_id, version)) FILTER (NOT is_wanted AND settled.key IS NULL)
                   OVER (PARTITION BY key) > (change_set_id, version) AS is_overtaken,
               EXISTS (FROM tried WHERE edit.change_set_id < tried.reverted_in
                       AND (edit.change_set_id = tried.change_set_id OR edit.mapper = tried.mapper
                            OR edit.osm_changeset = tried.osm_changeset)) AS was_tried
        FROM edit LEFT JOIN settled USING (key, change_set_id, version))
    SELECT count(*) AS edits, count(*) FILTER (is_settled) AS settled,
           count(*) FILTER (NOT is_settled AND is_overtaken IS NOT TRUE AND NOT was_tried) AS revertible,
           count(*) FILTER (before_visible IS NULL) > 0 AS lacks_history
    FROM judged WHERE is_wanted
"""
_BEHIND_VERSIONS = """
    key IN (SELECT unnest($keys::BIGINT[]))
    AND (list_contains($change_sets, change_set_id) OR list_contains($uploads::BIGINT[], osm_changeset))
"""
_EDIT_ID = pa.schema([(name, pa.int64()) for name in ("key", "change_set_id", "version")])
_TRIED = pa.schema(
    [
        *((name, pa.int64()) for name in ("reverted_in", "change_set_id", "osm_changeset")),
        ("mapper", pa.string()),
    ]
)
# The changes of features whose every cause among the wanted ones has been undone.
_UNDONE_CHANGES = f"""
    SELECT feature_key, change_set_id
    FROM feature_change_cause AS cause
    WHERE feature_key IN (SELECT unnest($features::BIGINT[])) AND {{condition}}
    GROUP BY ALL
    HAVING bool_and(({key_sql("cause_type", "cause_id")}, change_set_id)
                    IN (SELECT (key, change_set_id) FROM undone))
"""


@dataclass(frozen=True)
class Undoing:
    """A correction, as far as it took some of the edits out of force."""

    change_set_id: int
    how: str  # undone or rejected
    actor: str
    note: str | None
    ended_by: int | None
    ended_because: str | None
    edits: list[Row] = field(default_factory=list)

    def undid(self, version: Version) -> int:
        """How many of its causes. An accepted edit came before its version, so its upload identifies it."""
        uploads = {(edit["key"], edit["osm_changeset"]) for edit in self.edits if edit["osm_changeset"]}
        arrived = {edit["key"] for edit in self.edits if edit["change_set_id"] == version.change_set_id}
        is_accepted = version.reason == "quarantine_accepted"
        causes = [(parse_reference(each.element), each.osm_changeset) for each in _own_causes(version)]
        return sum(
            (key in arrived or is_accepted) and ((key, upload) in uploads or not (upload or is_accepted))
            for key, upload in causes
        )


@dataclass(frozen=True)
class Fate:
    edits: int  # those on record
    settled: int  # those that are undone, rejected or held back now
    revertible: int
    lacks_history: bool  # a revert would fail, since it is not known what some edit replaced
    undoings: list[Undoing]

    @property
    def can_be_reverted(self) -> bool:
        return self.revertible > 0 and not self.lacks_history

    @property
    def standing(self) -> list[Undoing]:
        return [each for each in self.undoings if each.ended_by is None]

    def by_upload(self) -> dict[int | None, Counter[str]]:
        """For each OSM changeset, how many of its edits stand undone, and how many rejected."""
        counts: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
        for undoing in self.standing:
            for edit in undoing.edits:
                counts[edit["osm_changeset"]][undoing.how] += 1
        return dict(counts)

    def undone_changes(
        self, db: Database, features: list[int], condition: str, parameters: Row
    ) -> set[tuple[int, int]]:
        """Each as a feature's key and a change set. The condition is on a cause."""
        if not (edits := [edit for each in self.standing for edit in each.edits]):
            return set()
        sql, undone = _UNDONE_CHANGES.format(condition=condition), pa.Table.from_pylist(edits, _EDIT_ID)
        return set(db.rows(sql, {**parameters, "features": features}, undone=undone))


def fate_of(db: Database, condition: str, parameters: Row) -> Fate:
    """Of the edits that meet a condition."""
    edits = db.records(_OF_CORRECTED_ELEMENTS.format(condition=condition), parameters)
    undoings: dict[tuple[int, int | None, str | None], Undoing] = {}
    settled = []
    for edit, correction in _out_of_force(db, edits):
        if not correction or correction["ended_by"] is None:
            settled.append(edit)
        if correction and edit["is_wanted"]:
            id, *end = which = (
                correction["change_set_id"],
                correction["ended_by"],
                correction["ended_because"],
            )
            how = "rejected" if correction["reason"] == "quarantine_rejected" else "undone"
            undoing = Undoing(id, how, correction["actor"], correction["note"], *end)
            undoings.setdefault(which, undoing).edits.append(edit)
    found = sorted(undoings.values(), key=lambda each: (-each.change_set_id, each.ended_by or 0))
    tables = {"settled": pa.Table.from_pylist(settled, _EDIT_ID), "tried": _whole_reverts(db, found)}
    return Fate(undoings=found, **db.records(_TALLY.format(condition=condition), parameters, **tables)[0])


def revertible_sequence(db: Database, change_set_id: int) -> int | None:
    """The sequence by which `revert` finds this change set. A later one with the same number hides it."""
    sequence: int | None = db.value(_REVERTIBLE_SEQUENCE, [change_set_id])
    return sequence


def fate_of_versions(db: Database, versions: list[Version]) -> Fate:
    """Of the edits behind these versions of a feature."""
    causes = [(each, cause) for each in versions for cause in _own_causes(each)]
    wanted = {
        "keys": [*{parse_reference(cause.element) for _, cause in causes}],
        "change_sets": [each.change_set_id for each in versions],
        "uploads": [cause.osm_changeset for each, cause in causes if each.reason == "quarantine_accepted"],
    }
    return fate_of(db, _BEHIND_VERSIONS, wanted)


def _own_causes(version: Version) -> list[Cause]:
    """A boundary that moved past a feature is a feature of its own, and no part of this one."""
    return [each for each in version.causes if each.effect != "boundary_changed"]


def _out_of_force(db: Database, edits: list[Row]) -> Iterator[tuple[Row, Row | None]]:
    """Each edit that a correction has taken out of force, with that. One that waits in a case has None."""
    if not edits:
        return
    by_key = {key: [*rows] for key, rows in groupby(edits, lambda edit: edit["key"])}
    held = {(key, id, version): closed_by for key, id, version, closed_by in db.rows(HELD_EDITS)}
    corrections, now = defaultdict(list), rows_in_force(db, by_key)
    for correction in db.records(_CORRECTIONS, [[*by_key]]):
        corrections[correction["key"]].append(correction)
    for key, its_edits in by_key.items():
        undone_by: dict[int, Row | None] = {}
        rejected_in = [held.get((key, edit["change_set_id"], edit["version"]), 0) for edit in its_edits]
        for correction in corrections[key]:
            id = correction["change_set_id"]
            earlier = [edit for edit in its_edits if edit["change_set_id"] < id]
            if correction["reason"] == "quarantine_rejected":
                places = [n for n, closed_by in enumerate(rejected_in) if closed_by == id]
            else:
                states = _state_under(correction, its_edits, now.get(key))
                same = [n for n, edit in enumerate(earlier) if _known_state_before(edit) in states]
                places = [*range(same[-1], len(earlier))] if same else []
            undone_by |= dict.fromkeys(places, correction)
        undone_by |= {n: None for n, closed_by in enumerate(rejected_in) if closed_by is None}
        yield from ((its_edits[n], correction) for n, correction in undone_by.items())


def _state_under(correction: Row, edits: list[Row], now: Row | None) -> list[object]:
    """What the correction put into force, if that is known. The edit that ended it has recorded that."""
    if correction["is_stand_in"]:
        return [_state(None)]
    if correction["ended_by"] is None:
        return [_state(now)]
    ending = [edit for edit in edits if edit["change_set_id"] == correction["ended_by"]][:1]
    return [_known_state_before(edit) for edit in ending]


def _known_state_before(edit: Row) -> object:
    """One that is not kept equals no other."""
    if edit["before_visible"] is None:
        return object()
    return _state({name: edit[f"before_{name}"] for name in SUBSTANCE})


def _state(element: Row | None) -> object:
    if not element or not element["visible"]:
        return None
    return (
        dict(element["tags"] or {}),
        element["x"],
        element["y"],
        element["refs"] or [],
        element["roles"] or [],
    )


def _whole_reverts(db: Database, undoings: list[Undoing]) -> pa.Table:
    """What these corrections were asked to revert in full. Asking again would do nothing more."""
    standing = [each for each in undoings if each.ended_by is None and each.how == "undone"]
    ids = [*{edit["change_set_id"] for each in standing for edit in each.edits}]
    sequences, tried = dict(db.rows(_SEQUENCES, [ids]) if ids else []), []
    for undoing in standing:
        for id, upload, mapper in {
            (e["change_set_id"], e["osm_changeset"], e["mapper"]) for e in undoing.edits
        }:
            targets = (
                (Target(sequences=(sequences.get(id, -1),)), {"change_set_id": id}),
                (Target(osm_changesets=(upload,)), {"osm_changeset": upload}),
                (Target(mappers=(mapper or "",)), {"mapper": mapper}),
            )
            tried += [
                edits | {"reverted_in": undoing.change_set_id}
                for target, edits in targets
                if (undoing.note or "").endswith(target.note())
            ]
    return pa.Table.from_pylist(tried, _TRIED)
