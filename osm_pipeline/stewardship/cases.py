"""The cases in quarantine as a steward reads them: what upstream would change, who did it, and why."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from osm_pipeline._util.plurals import counted
from osm_pipeline.model.keys import label
from osm_pipeline.store.database import Database, Parameters

_CASES = """
    WITH chosen AS MATERIALIZED (
        FROM internal.quarantine_case
        WHERE coalesce(list_contains($only::BIGINT[], case_id), closed_by IS NULL OR $closed)),
    held AS (
        SELECT case_id, feature_key, key, visible, tags, closed_by,
               least(chosen.change_set_id, correction.change_set_id) AS opened_by
        FROM chosen
        JOIN internal.quarantine_element USING (case_id)
        JOIN internal.correction USING (key)
        WHERE ended_by IS NULL AND is_quarantine),
    edited AS (
        SELECT case_id, key, opened_by, closed_by FROM held
        UNION ALL SELECT case_id, feature_key, change_set_id, closed_by FROM chosen WHERE closed_by NOT NULL),
    edits AS (
        SELECT case_id,
               list(DISTINCT edit.mapper ORDER BY edit.mapper) FILTER (edit.mapper NOT NULL) AS mappers,
               list(DISTINCT osm_changeset ORDER BY osm_changeset) FILTER (osm_changeset NOT NULL)
                   AS osm_changesets,
               list(DISTINCT comment ORDER BY comment) FILTER (comment NOT NULL) AS comments
        FROM edited
        JOIN internal.element_edit AS edit ON edit.key = edited.key AND change_set_id >= opened_by
        LEFT JOIN internal.osm_changeset USING (osm_changeset)
        WHERE is_applied AND (closed_by IS NULL OR change_set_id < closed_by)
        GROUP BY case_id),
    wanted AS (
        SELECT case_id, any_value({visible: visible, tags: tags}) FILTER (key = feature_key) AS own,
               count(*) FILTER (key <> feature_key) AS parts
        FROM held GROUP BY case_id),
    kept AS (SELECT feature_key, name, class_key, tags FROM fact_feature SEMI JOIN chosen USING (feature_key))
    SELECT case_id, status, feature_key, name, class_key, guard,
           opened.sequence, opened.applied_at AS opened_at,
           mappers, osm_changesets, comments, closed.actor, closed.note, own, parts, kept.tags
    FROM chosen
    LEFT JOIN kept USING (feature_key)
    LEFT JOIN wanted USING (case_id)
    LEFT JOIN edits USING (case_id)
    LEFT JOIN change_set AS opened USING (change_set_id)
    LEFT JOIN change_set AS closed ON closed.change_set_id = closed_by
    ORDER BY case_id
"""
_HOLDS_AN_EDIT = """
    closed_by IS NULL AND case_id IN (
        SELECT case_id FROM internal.quarantine_element
        JOIN internal.quarantine_case AS own USING (case_id) JOIN internal.element_edit AS edit USING (key)
        WHERE edit.change_set_id >= own.change_set_id AND {condition})
"""


@dataclass(frozen=True)
class Case:
    """One feature in quarantine. A closed case has no `change`, and names no mappers of its parts."""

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


def cases_in(db: Database, *, closed: bool = False, only: list[int] | None = None) -> list[Case]:
    """The open cases, oldest first. With `closed`, all of them; with `only`, those with these ids."""
    cases = []
    for row in db.records(_CASES, {"closed": closed, "only": only}):
        change = _change(row.pop("tags"), row.pop("own"), row.pop("parts"))
        row |= {name: row[name] or [] for name in ("mappers", "osm_changesets", "comments")}
        cases.append(Case(feature=label(row.pop("feature_key")), change=change, **row))
    return cases


def cases_where(db: Database, condition: str, parameters: Parameters = None, window: str = "") -> list[Case]:
    """Newest first. The condition is on a case's ids and its feature. `window` is a LIMIT with its OFFSET."""
    sql = f"SELECT case_id FROM internal.quarantine_case WHERE {condition} ORDER BY case_id DESC {window}"
    ids = [id for (id,) in db.rows(sql, parameters)]
    return cases_in(db, only=ids)[::-1] if ids else []


def cases_holding(db: Database, condition: str, parameters: Parameters, window: str) -> list[Case]:
    """The open ones that hold back an edit which meets the condition."""
    return cases_where(db, _HOLDS_AN_EDIT.format(condition=condition), parameters, window)


def _change(old: dict[str, str] | None, own: dict[str, Any] | None, parts: int | None) -> str | None:
    if own and not own["visible"]:
        return "deleted"
    words = []
    if own and old is None:
        words = ["created with " + ", ".join(f"{key}={value}" for key, value in (own["tags"] or {}).items())]
    elif own and old is not None:
        new = own["tags"] or {}
        keys = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
        words = [f"{key}: {old.get(key, '(none)')} -> {new.get(key, '(none)')}" for key in keys] or [
            "another shape"
        ]
    return "; ".join([*words, *([f"{counted(parts, 'part')} changed"] if parts else [])]) or None
