"""The cases in quarantine as a steward reads them: what upstream would change, who did it, and why."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from osm_pipeline._util.plurals import counted
from osm_pipeline.config.home import Home
from osm_pipeline.features.classify import classify
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.lineage.history import rows_at
from osm_pipeline.model.elements import CONTENT, UNITS_PER_DEGREE
from osm_pipeline.model.keys import key_sql, label
from osm_pipeline.store.database import Database, Parameters
from osm_pipeline.store.live import Store

Row = dict[str, Any]

# `last` is the last change set after which the case was open. An accepted case has let go of its parts,
# which are then the causes of its feature's change.
_HELD = f"""
    chosen AS MATERIALIZED (
        SELECT *, coalesce(closed_by - 1, (SELECT change_set_id FROM replication_state)) AS last
        FROM internal.quarantine_case WHERE {{chosen}}),
    guarded AS (
        SELECT case_id, feature_key AS key FROM chosen
        UNION FROM internal.quarantine_element
        UNION FROM internal.decided_element
        UNION SELECT case_id, {key_sql("cause_type", "cause_id")}
              FROM chosen JOIN feature_change_cause AS cause
                  ON cause.feature_key = chosen.feature_key AND cause.change_set_id = closed_by
              WHERE status = 'accepted'),
    held AS MATERIALIZED (
        SELECT case_id, feature_key, key, visible, tags, x, y, refs, last,
               least(chosen.change_set_id, correction.change_set_id) AS opened_by
        FROM chosen JOIN guarded USING (case_id) JOIN internal.correction USING (key)
        WHERE is_quarantine AND correction.change_set_id <= last AND coalesce(ended_by > last, true)),
    held_edit AS (
        SELECT case_id, edit.*
        FROM held JOIN internal.element_edit AS edit USING (key)
        WHERE is_applied AND change_set_id BETWEEN opened_by AND last)
"""
_CASES = f"""
    WITH {_HELD},
    authors AS (
        SELECT case_id,
               list(DISTINCT edit.mapper ORDER BY edit.mapper) FILTER (edit.mapper NOT NULL) AS mappers,
               list(DISTINCT osm_changeset ORDER BY osm_changeset) FILTER (osm_changeset NOT NULL)
                   AS osm_changesets,
               list(DISTINCT comment ORDER BY comment) FILTER (comment NOT NULL) AS comments
        FROM held_edit AS edit LEFT JOIN internal.osm_changeset USING (osm_changeset)
        GROUP BY case_id),
    wanted AS (
        SELECT case_id, count(*) FILTER (key <> feature_key) AS parts,
               any_value(struct_pack(key, visible, tags, x, y, refs)) FILTER (key = feature_key) AS own
        FROM held GROUP BY case_id)
    SELECT case_id, status, feature_key, guard, opened.sequence, opened.applied_at AS opened_at,
           mappers, osm_changesets, comments, closed.actor, closed.note, own, parts, last
    FROM chosen
    LEFT JOIN wanted USING (case_id)
    LEFT JOIN authors USING (case_id)
    LEFT JOIN change_set AS opened USING (change_set_id)
    LEFT JOIN change_set AS closed ON closed.change_set_id = closed_by
    ORDER BY case_id
"""
_KEPT = f"""name, class_key, tags,
    round(point_lon * {UNITS_PER_DEGREE}) AS x, round(point_lat * {UNITS_PER_DEGREE}) AS y"""
_HOLDING = f"case_id IN (WITH {_HELD} SELECT case_id FROM held_edit WHERE {{condition}})"
# The edits that wait in a case, or that a steward has rejected.
HELD_EDITS = f"""
    WITH {_HELD.format(chosen="status IN ('open', 'rejected')")}
    SELECT DISTINCT key, held_edit.change_set_id, version, closed_by
    FROM held_edit JOIN chosen USING (case_id)
"""


@dataclass(frozen=True)
class Case:
    """One feature in quarantine, as it was last open. If upstream undid the edit, its parts are left out."""

    case_id: int
    status: str  # open, accepted, rejected, reverted (by upstream) or corrected
    feature: str
    name: str | None
    class_key: str | None
    change: str | None  # what upstream would do to it, in words
    guard: str
    sequence: int | None
    opened_at: datetime | None
    mappers: list[str]
    osm_changesets: list[int]
    comments: list[str]
    actor: str | None  # of the change set that closed it
    note: str | None


def cases_in(store: Store, *, closed: bool = False) -> list[Case]:
    """The open cases, oldest first. With `closed`, all of them."""
    return _cases(store, store.home, "true" if closed else "closed_by IS NULL")


def cases_where(
    db: Database, home: Home, condition: str, parameters: Parameters = None, window: str = ""
) -> list[Case]:
    """Newest first. The condition is on a case's ids and its feature. `window` is a LIMIT with its OFFSET."""
    sql = f"SELECT case_id FROM internal.quarantine_case WHERE {condition} ORDER BY case_id DESC {window}"
    ids = [id for (id,) in db.rows(sql, parameters)]
    return _cases(db, home, "list_contains(?, case_id)", [ids])[::-1] if ids else []


def cases_holding(
    db: Database, home: Home, condition: str, parameters: Parameters, window: str
) -> list[Case]:
    """Those that hold back, or did hold back, an edit which meets the condition."""
    if not db.value("SELECT count(*) FROM internal.quarantine_case"):
        return []
    return cases_where(db, home, _HOLDING.format(chosen="true", condition=condition), parameters, window)


def classes_of(home: Home, elements: list[Row]) -> list[str | None]:
    """The class that each would have as a feature, by its `key`, `tags` and `refs`."""
    if not elements:
        return []
    rows = [each | {"tags": each["tags"] or {}, "version": n} for n, each in enumerate(elements)]
    found = classify(pa.Table.from_pylist(rows, CONTENT), mapping_of(home))
    by_place = dict(zip(found["version"].to_pylist(), found["class_key"].to_pylist(), strict=True))
    return [by_place.get(n) for n in range(len(elements))]


def _cases(db: Database, home: Home, condition: str, parameters: Parameters = None) -> list[Case]:
    rows = db.records(_CASES.format(chosen=condition), parameters)
    edited = [row["own"] for row in rows if row["own"] and row["own"]["visible"]]
    for own, class_key in zip(edited, classes_of(home, edited), strict=True):
        own["class_key"] = class_key
    kept = rows_at(db, [(row["feature_key"], row.pop("last")) for row in rows], _KEPT)
    return [_case(row, old) for row, old in zip(rows, kept, strict=True)]


def _case(row: Row, old: Row | None) -> Case:
    own, parts = row.pop("own"), row.pop("parts")
    words = [*(_changes(old, own) if own else []), *([f"{counted(parts, 'part')} changed"] if parts else [])]
    row |= {name: row[name] or [] for name in ("mappers", "osm_changesets", "comments")}
    old, own = old or {}, own or {}
    return Case(
        feature=label(row.pop("feature_key")),
        name=old.get("name") or (own.get("tags") or {}).get("name"),
        class_key=old.get("class_key") or own.get("class_key"),
        change="; ".join(words) or None,
        **row,
    )


def _changes(row: Row | None, own: Row) -> list[str]:
    """From the feature's last good row to upstream's element."""
    if not own["visible"]:
        return ["deleted"]
    if all(own[name] is None for name in ("tags", "x", "refs")):
        return ["an edit that has been redacted"]
    new = own["tags"] or {}
    if row is None:
        return ["created with " + ", ".join(f"{key}={value}" for key, value in new.items())]
    gone = [] if own["class_key"] else ["deleted, as no class fits it any more"]
    if (old := row["tags"]) is None:
        return gone or ["changed from a state that is not kept"]
    keys = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
    tags = [f"{key}: {old.get(key, '(none)')} -> {new.get(key, '(none)')}" for key in keys]
    is_moved = own["x"] is not None and (own["x"], own["y"]) != (row["x"], row["y"])
    return [*gone, *tags, *["another shape"] * (is_moved or not tags)]
