"""The store's own record of a change set or a refresh, as a materialization's metadata."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from osm_pipeline._util import markdown
from osm_pipeline.config.home import Home
from osm_pipeline.lineage.change_sets import ChangeSet, describe_ignored
from osm_pipeline.lineage.listings import osm_changesets_of, preview_of
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.orchestration.change_picture import picture_of
from osm_pipeline.orchestration.names import DIFF, FEATURES, LINEAGE
from osm_pipeline.stewardship.cases import Case
from osm_pipeline.store.live import Store

Metadata = dict[str, Any]

ILLUSTRATED = 60  # the newest change sets of a run that get a preview and a picture
NO_CHANGE_SET: Metadata = {"note": "No change set has this sequence: a load took the store past it."}
_PREVIEW_ROWS, _CASES_SHOWN = 15, 200


def of_change_set(store: Store, change_set: ChangeSet, *, illustrated: bool) -> dict[str, Metadata]:
    """By asset. Numbers are plotted over time."""
    shared = _present(
        # As text: an id is nothing to plot.
        change_set=str(change_set.change_set_id),
        reason=change_set.reason,
        actor=change_set.actor,
        note=change_set.note,
        source=change_set.source,
        guards=". ".join(change_set.guard_findings or ()) or None,
        map=map_link(store.home, f"change-sets/{change_set.change_set_id}"),
    )
    counts = change_set.by_action
    features: Metadata = {
        **shared,
        **counts,
        "features_after": change_set.features_total,
        "unbuildable": change_set.problems_total,
    }
    if illustrated and any(counts.values()):
        features |= illustrations(store, change_set.change_set_id, sum(counts.values()))
    if illustrated and (uploads := osm_changesets_of(store, change_set.change_set_id, _PREVIEW_ROWS)):
        features["osm_changesets"] = _osm_changesets(uploads)
    lineage = shared | _present(
        elements_read=change_set.elements_read,
        elements_changed=change_set.elements_changed,
        ignored=describe_ignored(vars(change_set)) or None,
        features_changed=sum(counts.values()),
        seconds=(change_set.applied_at - change_set.started_at).total_seconds(),
        applied_at=dg.MetadataValue.timestamp(change_set.applied_at),
        applied_by_run=change_set.run_id and dg.MetadataValue.dagster_run(change_set.run_id),
        epoch=str(change_set.epoch),
        mapping=change_set.mapping_fingerprint,
        pipeline_version=change_set.pipeline_version,
    )
    source = of_source(change_set.source, change_set.source_sha256, change_set.source_time)
    return {DIFF: source, FEATURES: features, LINEAGE: lineage}


def of_input(store: Store, version: dict[str, Any]) -> Metadata:
    """For a row of `input_version`."""
    (change_set,) = store.records("FROM change_set WHERE change_set_id = ?", [version["change_set_id"]])
    sql = "SELECT action, count(*) FROM input_change WHERE change_set_id = ? GROUP BY action"
    return _present(
        change_set=str(version["change_set_id"]),
        **{name: change_set[name] for name in ("reason", "actor", "source")},
        **{name: version[name] or None for name in ("sha256", "attribution")},
        **dict(store.rows(sql, [version["change_set_id"]])),
        **{"dagster/row_count": version["rows"]},
    )


def of_cases(home: Home, cases: Sequence[Case]) -> Metadata:
    rows = (
        (
            f"[{case.case_id}]({home.map_url}/quarantine/{case.case_id})"
            if home.map_url
            else str(case.case_id),
            element_link(parse_reference(case.feature)),
            *map(
                markdown.escape, (case.name, case.change, ", ".join(case.mappers), " / ".join(case.comments))
            ),
            markdown.escape(case.guard),
        )
        for case in cases[-_CASES_SHOWN:]
    )
    table = markdown.table(("case", "feature", "name", "upstream", "by", "comment", "guard"), rows)
    link = map_link(home, f"quarantine/{cases[0].case_id}" if len(cases) == 1 else "quarantine")
    return _present(open_cases=len(cases), cases=dg.MetadataValue.md(table) if cases else None, map=link)


def _osm_changesets(uploads: list[dict[str, Any]]) -> dg.MarkdownMetadataValue:
    rows = (
        (
            f"[{each['osm_changeset']}](https://www.openstreetmap.org/changeset/{each['osm_changeset']})",
            *(markdown.escape(each[name]) for name in ("mapper", "edits", "comment", "editor")),
        )
        for each in uploads
    )
    total = uploads[0]["total"]
    heading = f"{len(uploads)} of {total:,} OSM changesets" if total > len(uploads) else "OSM changeset"
    return dg.MetadataValue.md(markdown.table((heading, "mapper", "edits", "comment", "editor"), rows))


def of_source(source: str | None, sha256: str | None, time: Any) -> Metadata:
    return _present(source=source, sha256=sha256, source_time=time and dg.MetadataValue.timestamp(time))


def illustrations(store: Store, change_set_id: int, total: int) -> Metadata:
    rows = [
        (
            element_link(key),
            action,
            markdown.escape(class_key),
            markdown.escape(name, 60),
            markdown.escape(", ".join(changed or ()), 80),
            f"[history]({link.url})" if (link := map_link(store.home, f"features/{label(key)}")) else "",
        )
        for key, action, class_key, name, changed in preview_of(store, change_set_id, _PREVIEW_ROWS)
    ]
    heading = f"{len(rows)} of {total:,} features" if total > len(rows) else "feature"
    preview = markdown.table((heading, "action", "class", "name", "what changed", ""), rows)
    picture = picture_of(store, change_set_id, change_set_id)
    return _present(
        changed_features=dg.MetadataValue.md(preview), where=picture and dg.MetadataValue.md(picture)
    )


def of_refreshes(store: Store, product: str, change_sets: Sequence[int]) -> dict[int, Metadata]:
    """For each change set, the product's newest refresh that covered it. One refresh is one shared value."""
    if not change_sets:
        return {}
    refreshes = store.records(
        """FROM refresh_log WHERE product = ? AND error IS NULL
           AND change_set_id >= ? AND first_change_set_id <= ? ORDER BY refresh_id DESC""",
        [product, min(change_sets), max(change_sets)],
    )
    found: dict[int, Metadata] = {}
    for row in refreshes:
        first, last = row["first_change_set_id"], row["change_set_id"]
        if covered := [each for each in change_sets if first <= each <= last and each not in found]:
            picture = (
                len(found) < ILLUSTRATED and row["tiles"] and picture_of(store, first, last, row["tiles"])
            )
            values = _present(
                scope=row["scope"],
                why=row["why"],
                warning=row["warning"],
                size=row["size"],
                unit=row["unit"],
                seconds=round(row["seconds"], 3),
                change_sets=str(last) if first == last else f"{first} to {last}",
                where=dg.MetadataValue.md(picture) if picture else None,
                map=map_link(store.home, f"change-sets/{last}"),
            )
            found |= dict.fromkeys(covered, values)
    return found


def element_link(key: int) -> str:
    return f"[{label(key)}](https://www.openstreetmap.org/{label(key)})"


def map_link(home: Home, path: str) -> dg.UrlMetadataValue | None:
    return dg.MetadataValue.url(f"{home.map_url}/{path}") if home.map_url else None


def _present(**values: Any) -> Metadata:
    return {name: value for name, value in values.items() if value is not None}
