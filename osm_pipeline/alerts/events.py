"""The events that `alerts.events` can ask for, read from the store with their old and new values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from osm_pipeline.alerts.alert import Event
from osm_pipeline.lineage.history import rows_at
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.stewardship.cases import cases_where
from osm_pipeline.stewardship.findings import Finding, findings_where
from osm_pipeline.stewardship.pieces import elements_in
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

MOST_EVENTS = 100
_MOST_NODES = 20
_OF_A_FINDING = "name", "kind", "status", "detail", "area", "lon", "lat", "sequence"

# Where `content` is not `kept`, the rest is NULL.
_VALUES = """
    osm_version AS version, name, class_key AS class, tags, round(point_lon, 7) AS lon,
    round(point_lat, 7) AS lat, round(length_m, 2) AS length_m, round(area_m2, 2) AS area_m2, content
"""
_NEW_FINDINGS = """finding_id > $after AND finding_id <= $through AND found_from NOT NULL
                   AND split_from IS NULL AND status <> 'at_edge'"""
_WATCHED = f"""
    WITH chosen AS MATERIALIZED (
        SELECT change_set_id, feature_key, list(DISTINCT guard ORDER BY guard) AS guards,
               count(*) OVER () AS total
        FROM internal.watched_change WHERE change_set_id > $after AND change_set_id <= $through
        GROUP BY change_set_id, feature_key ORDER BY change_set_id, feature_key LIMIT {MOST_EVENTS}),
    changes AS (FROM feature_change WHERE change_set_id > $after AND change_set_id <= $through),
    edits AS (
        SELECT change_set_id, feature_key,
               list(DISTINCT cause.mapper ORDER BY cause.mapper) FILTER (cause.mapper NOT NULL) AS mappers,
               list(DISTINCT osm_changeset ORDER BY osm_changeset) FILTER (osm_changeset NOT NULL)
                   AS osm_changesets,
               list(DISTINCT comment ORDER BY comment) FILTER (comment NOT NULL) AS comments
        FROM feature_change_cause AS cause
        SEMI JOIN chosen USING (change_set_id, feature_key)
        LEFT JOIN osm_changeset USING (osm_changeset)
        WHERE change_set_id > $after AND change_set_id <= $through
        GROUP BY change_set_id, feature_key)
    SELECT total, feature_key, action, guards, change_set_id AS change_set, sequence,
           coalesce(changed_columns, []) AS changed_columns, coalesce(changed_tags, []) AS changed_tags,
           coalesce(mappers, []) AS mappers, coalesce(osm_changesets, []) AS osm_changesets,
           coalesce(comments, []) AS comments
    FROM chosen
    LEFT JOIN changes USING (change_set_id, feature_key)
    LEFT JOIN edits USING (change_set_id, feature_key)
    LEFT JOIN change_set USING (change_set_id)
    ORDER BY change_set_id, feature_key
"""
# `upstream` is NULL where only parts of the feature are held back.
_OPENED = f"""
    WITH chosen AS MATERIALIZED (
        SELECT *, count(*) OVER () AS total
        FROM internal.quarantine_case WHERE change_set_id > $after AND change_set_id <= $through
        ORDER BY case_id LIMIT {MOST_EVENTS}),
    held AS (SELECT * EXCLUDE (change_set_id), change_set_id AS held_in FROM internal.correction
             WHERE is_quarantine),
    own AS (
        SELECT case_id, arg_min({{visible: visible, version: version, tags: tags, x: x, y: y}}, held_in)
                            AS upstream
        FROM chosen JOIN held ON key = feature_key
        WHERE coalesce(ended_by > change_set_id, true) AND coalesce(held_in < closed_by, true)
        GROUP BY case_id),
    nodes AS (
        SELECT case_id, list({{key: key, visible: visible, x: x, y: y}} ORDER BY key)[:{_MOST_NODES}] AS nodes
        FROM chosen JOIN internal.quarantine_element USING (case_id) JOIN held USING (key)
        WHERE ended_by IS NULL AND key <> feature_key AND key % 10 = 1
        GROUP BY case_id)
    SELECT total, case_id, feature_key, change_set_id, upstream, coalesce(nodes, []) AS nodes
    FROM chosen LEFT JOIN own USING (case_id) LEFT JOIN nodes USING (case_id) ORDER BY case_id
"""

Values = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    """Its events are found by marks that only grow. Each event has `path`, which is its page on the map."""

    noun: str
    newest_mark: Callable[[Database], int]
    between: Callable[[Store, int, int], tuple[int, list[Event]]]  # how many there are, and the first few
    summary: Callable[[Event], str]
    page: Callable[[Sequence[Event]], str]  # of the map, for several


def _newest_change_set(db: Database) -> int:
    return int(db.value("SELECT change_set_id FROM replication_state"))


def _newest_finding(db: Database) -> int:
    return int(db.value("SELECT coalesce(max(row_id), 0) FROM internal.product_row"))


def _findings(db: Database, after: int, through: int) -> tuple[int, list[Event]]:
    marks = {"after": after, "through": through}
    if not (total := db.value(f"SELECT count(*) FROM quality_row WHERE {_NEW_FINDINGS}", marks)):
        return 0, []
    findings = findings_where(db, _NEW_FINDINGS, marks, f"LIMIT {MOST_EVENTS}")
    features = [(each, [each.feature, *(edit.feature for edit in each.causes[:1])]) for each in findings]
    wanted = {side for each, own in features for feature in own for side in _sides(each, feature)}
    values = _values(db, [*wanted])
    return total, [_finding(each, values) for each in findings]


def _sides(finding: Finding, feature: str | None) -> list[tuple[int, int]]:
    """The feature's key, with the change set before the finding and with the one that has it."""
    key = parse_reference(feature) if feature else 0
    return [(key, (finding.found_from or 0) - 1), (key, finding.found_in)]


def _finding(finding: Finding, values: Mapping[tuple[int, int], Values | None]) -> Event:
    """Its own feature may not have been edited, so the likeliest edit has values too."""
    edits, cause = finding.causes[:1], None
    for edit in edits:
        old, new = map(values.get, _sides(finding, edit.feature))
        cause = {name: getattr(edit, name) for name in ("feature", "element", "effect", "text", "revert")}
        cause |= {"old": old, "new": new}
    old, new = map(values.get, _sides(finding, finding.feature))
    return {
        "feature": finding.feature,
        "finding": finding.finding_id,
        "change_set": finding.found_in,
        **{name: getattr(finding, name) for name in _OF_A_FINDING},
        "mappers": [edit.mapper for edit in edits if edit.mapper],
        "osm_changesets": [edit.osm_changeset for edit in edits if edit.osm_changeset],
        "comments": [edit.comment for edit in edits if edit.comment],
        "cause": cause,
        "old": old,
        "new": new,
        "path": f"findings/{finding.finding_id}",
    }


def _watched(db: Database, after: int, through: int) -> tuple[int, list[Event]]:
    rows = db.records(_WATCHED, {"after": after, "through": through})
    values = _values(db, [(row["feature_key"], row["change_set"] - back) for row in rows for back in (0, 1)])
    events, total = [], 0
    for row in rows:
        key, total = row.pop("feature_key"), row.pop("total")
        old, new = (values.get((key, row["change_set"] - back)) for back in (1, 0))
        events.append(_event(key, old, new, f"features/{label(key)}", **row))
    return total, events


def _cases(db: Store, after: int, through: int) -> tuple[int, list[Event]]:
    if not (rows := db.records(_OPENED, {"after": after, "through": through})):
        return 0, []
    values = _values(db, [(row["feature_key"], row["change_set_id"] - 1) for row in rows])
    in_force = elements_in(db, {node["key"] for row in rows for node in row["nodes"]})
    cases = cases_where(db, db.home, "list_contains(?, case_id)", [[row["case_id"] for row in rows]])
    events = []
    for row, case in zip(rows, reversed(cases), strict=True):
        old = values.get((row["feature_key"], row["change_set_id"] - 1))
        nodes = [
            {
                "node": label(node["key"]),
                "old": in_force[node["key"]].place if node["key"] in in_force else None,
                "new": _place(node),
            }
            for node in row["nodes"]
        ]
        told = "status", "guard", "change", "sequence", "mappers", "osm_changesets", "comments"
        events.append(
            _event(
                row["feature_key"],
                old,
                _wanted(old, row["upstream"]),
                f"quarantine/{case.case_id}",
                case=case.case_id,
                change_set=row["change_set_id"],
                **{name: getattr(case, name) for name in told},
                nodes=nodes,
            )
        )
    return rows[0]["total"], events


def _wanted(old: Values | None, upstream: Mapping[str, Any] | None) -> Values | None:
    """No row was built from what a case holds back, so it has no class and no measures."""
    if upstream is None:
        return old and {name: old[name] for name in ("version", "name", "tags")}
    if not upstream["visible"]:
        return None
    tags, place = upstream["tags"] or {}, _place(upstream)
    values = {"version": upstream["version"], "name": tags.get("name"), "tags": tags}
    return values | {"lon": place[0], "lat": place[1]} if place else values


def _place(node: Mapping[str, Any]) -> tuple[float, float] | None:
    has_place = node["visible"] and node["x"] is not None
    return (node["x"] / UNITS_PER_DEGREE, node["y"] / UNITS_PER_DEGREE) if has_place else None


def _values(db: Database, wanted: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Values | None]:
    """By feature and change set."""
    return dict(zip(wanted, rows_at(db, wanted, _VALUES), strict=True))


def _event(key: int, old: Values | None, new: Values | None, path: str, **more: Any) -> Event:
    name = (old or {}).get("name") or (new or {}).get("name")
    return {"feature": label(key), "name": name, **more, "old": old, "new": new, "path": path}


def _finding_summary(event: Event) -> str:
    about = ", ".join(filter(None, [event["kind"], event["status"] == "mended" and "already mended"]))
    return " ".join(filter(None, [event["detail"], f"({about})"]))


def _watched_summary(event: Event) -> str:
    old, new = ((event[side] or {}).get("tags") or {} for side in ("old", "new"))
    words = [f"{key}: {old.get(key, '(none)')} -> {new.get(key, '(none)')}" for key in event["changed_tags"]]
    words += ["another shape"] if "geom" in event["changed_columns"] else []
    return f"{'; '.join(words) or event['action']} ({', '.join(event['guards'])})"


def _case_summary(event: Event) -> str:
    return f"{event['change'] or event['status']} (case {event['case']}, {event['guard']})"


KINDS = {
    "findings": Kind("new finding", _newest_finding, _findings, _finding_summary, lambda events: "findings"),
    "cases": Kind("new case", _newest_change_set, _cases, _case_summary, lambda events: "quarantine"),
    "watches": Kind(
        "watched change",
        _newest_change_set,
        _watched,
        _watched_summary,
        lambda events: f"change-sets/{events[0]['change_set']}",
    ),
}
