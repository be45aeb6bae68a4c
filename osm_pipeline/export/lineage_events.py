"""Change sets, refreshes and reconciliations as OpenLineage runs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid5

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    data_quality_assertions_dataset,
    dataset_version_dataset,
    documentation_dataset,
    error_message_run,
    output_statistics_output_dataset,
    tags_run,
)

from osm_pipeline._util.version import VERSION
from osm_pipeline.export.output_file import NOTICE
from osm_pipeline.lineage.change_sets import ACTIONS
from osm_pipeline.products.refresh.log import pruned_through
from osm_pipeline.store.database import Database

log = logging.getLogger(__name__)

PRODUCER = f"pkg:generic/osm-pipeline@{VERSION}"

_FEATURES = "fact_feature"
_CHANGE_SETS_A_PAGE = 1000
_CHANGE_SETS = """
    SELECT change_set.*, input, rows FROM change_set LEFT JOIN input_version USING (change_set_id)
    WHERE change_set_id BETWEEN ? AND ?
"""
_REFRESHES = """
    SELECT * EXCLUDE (tiles),
           (SELECT list(DISTINCT upstream) FROM derivation_edge WHERE downstream = product) AS upstreams
    FROM refresh_log WHERE change_set_id BETWEEN ? AND ?
"""
_RECONCILIATIONS = "FROM reconciliation WHERE change_set_id BETWEEN ? AND ?"


@dataclass(frozen=True)
class _Activity:
    job: str
    number: int
    started_at: datetime
    ended_at: datetime
    details: dict[str, Any]
    inputs: list[InputDataset]
    outputs: list[OutputDataset] = field(default_factory=list)
    error: str | None = None


class Events:
    """A run has the same id in every export, so sending it twice does no harm."""

    def __init__(self, db: Database, namespace: str) -> None:
        self._db = db
        self._namespace = namespace
        self._store_id = UUID(db.value("SELECT store_id FROM internal.store"))

    def between(self, since: int, last: int) -> Iterator[RunEvent]:
        """Repeats the refreshes and reconciliations of `since`, which may be newer than its export."""
        if since < (pruned := pruned_through(self._db)):
            log.warning(
                f"Warning: refresh_log was pruned, so refreshes up to change set {pruned} may be missing."
            )
        for first in range(since, last + 1, _CHANGE_SETS_A_PAGE):
            end = min(first + _CHANGE_SETS_A_PAGE - 1, last)
            activities = [
                *map(self._change_set, self._db.records(_CHANGE_SETS, [max(first, since + 1), end])),
                *map(self._refresh, self._db.records(_REFRESHES, [first, end])),
                *map(self._reconciliation, self._db.records(_RECONCILIATIONS, [first, end])),
            ]
            for activity in sorted(activities, key=lambda each: each.ended_at):
                yield from self._start_and_end(activity)

    def _change_set(self, row: dict[str, Any]) -> _Activity:
        counts = [f"features_{action}" for action in ACTIONS]
        details = _picked(row, "sequence", "actor", "note", "source", "source_sha256", *counts)
        if row["source"]:
            source = "osm_extract" if row["reason"] in ("initial_load", "reload") else "osm_diff"
            inputs = [self._input(source, row["source_sha256"])]
        else:  # made from what the store already held
            inputs = [self._input(_FEATURES, row["change_set_id"] - 1)]
        output = self._output(_FEATURES, row["change_set_id"], sum(row[name] for name in counts))
        if row["input"]:
            inputs = [self._input(f"{row['input']}_file", row["source_sha256"])]
            output = self._output(row["input"], row["change_set_id"], row["rows"] or 0)
        job = f"change_set.{row['reason']}"
        return _Activity(
            job, row["change_set_id"], row["started_at"], row["applied_at"], details, inputs, [output]
        )

    def _refresh(self, row: dict[str, Any]) -> _Activity:
        wrote = not row["error"] and row["scope"] != "skip"
        return _Activity(
            f"refresh.{row['product']}",
            row["refresh_id"],
            row["refreshed_at"] - timedelta(seconds=row["seconds"]),
            row["refreshed_at"],
            _picked(row, "first_change_set_id", "scope", "why", "size", "unit"),
            [self._input(name, row["change_set_id"]) for name in sorted(row["upstreams"] or [_FEATURES])],
            [self._output(row["product"], row["change_set_id"], row["size"])] if wrote else [],
            row["error"],
        )

    def _reconciliation(self, row: dict[str, Any]) -> _Activity:
        quality = data_quality_assertions_dataset
        assertion = quality.Assertion(
            "no_discrepancies", not row["discrepancies"], expected="0", actual=str(row["discrepancies"])
        )
        checked = self._input(_FEATURES, row["change_set_id"])
        checked.inputFacets = {
            "dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet([assertion], producer=PRODUCER)
        }
        return _Activity(
            "reconcile",
            row["reconciliation_id"],
            row["checked_at"] - timedelta(seconds=row["seconds"]),
            row["checked_at"],
            _picked(row, "sequence", "mode", "discrepancies", "remaining"),
            [checked],
        )

    def _start_and_end(self, activity: _Activity) -> Iterator[RunEvent]:
        # The time is part of the id because a restored store issues the same numbers again.
        run_id = uuid5(self._store_id, f"{activity.job} {activity.number} {activity.ended_at.isoformat()}")
        end = RunState.FAIL if activity.error else RunState.COMPLETE
        for state, moment in ((RunState.START, activity.started_at), (end, activity.ended_at)):
            tags = [tags_run.TagsRunFacetFields(key, str(value)) for key, value in activity.details.items()]
            facets: dict[str, Any] = {"tags": tags_run.TagsRunFacet(tags, producer=PRODUCER)}
            if activity.error and state is end:
                facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(
                    activity.error, "python", producer=PRODUCER
                )
            yield RunEvent(
                eventType=state,
                eventTime=moment.isoformat(),
                producer=PRODUCER,
                run=Run(str(run_id), facets),
                job=Job(self._namespace, activity.job),
                inputs=activity.inputs,
                outputs=activity.outputs if state is end else [],
            )

    def _input(self, name: str, version: object) -> InputDataset:
        return InputDataset(self._namespace, name, facets=_dataset_facets(version))

    def _output(self, name: str, version: int, written: int) -> OutputDataset:
        statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
            rowCount=written, producer=PRODUCER
        )
        return OutputDataset(
            self._namespace, name, {"outputStatistics": statistics}, facets=_dataset_facets(version)
        )


def _dataset_facets(version: object) -> dict[str, Any]:
    facets: dict[str, Any] = {
        "documentation": documentation_dataset.DocumentationDatasetFacet(NOTICE, producer=PRODUCER)
    }
    if version is not None:
        facets["version"] = dataset_version_dataset.DatasetVersionDatasetFacet(
            str(version), producer=PRODUCER
        )
    return facets


def _picked(row: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in ("change_set_id", *names, "run_id") if row[name] is not None}
