"""The tables `fact_feature` and `feature_problem`. Each write closes the old rows and records the change."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.features.rebuild import Batch
from osm_pipeline.features.row_differences import (
    Differences,
    StoredRows,
    compare,
    differing_problems,
)
from osm_pipeline.features.rows import PROBLEMS
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.feature_changes import Deletions, record_changes, record_first_rows
from osm_pipeline.lineage.old_rows import close_rows
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.row_order import clustered, pack_full_row_groups


def write_batch(draft: Draft, batch: Batch, before: StoredRows, deletions: Deletions) -> Differences:
    """Makes the store hold the batch, touching only what differs."""
    stored, stored_problems = before.of(batch.keys)
    differences = compare(stored, batch.features)
    if len(differences.keys):
        had_row, has_row = differences.had_row, differences.has_row
        close_rows(draft, arrays.only(differences.old, had_row).drop_columns("row"), ~has_row[had_row])
        gone = to_numpy(stored["row"])[arrays.among(to_numpy(stored["feature_key"]), differences.keys)]
        replace_rows(draft, gone, arrays.only(differences.new, has_row))
        record_changes(draft, differences, deletions)
    _write_problems(draft, stored_problems, batch.problems)
    return differences


def write_first(draft: Draft, batches: Iterator[Batch]) -> None:
    """Fills an empty feature table, laid out to be small and quick to search."""
    problems = [PROBLEMS.empty_table()]

    def features() -> Iterator[pa.Table]:
        for batch in batches:
            problems.append(batch.problems)
            yield batch.features

    pack_full_row_groups(draft.store)
    for rows in clustered(features()):
        replace_rows(draft, arrays.NO_KEYS, rows)
        record_first_rows(draft, rows)
    # Sorted, so that a look-up skips most row groups.
    all_problems = pa.concat_tables(problems).sort_by("feature_key")
    draft.store.append("feature_problem", all_problems)
    draft.counts["problems_changed"] = len(all_problems)


def replace_rows(draft: Draft, gone: Ints, rows: pa.Table) -> None:
    """Deletes the rows with the ids `gone`, and adds these."""
    _delete(draft, "fact_feature", "rowid", gone)
    built = arrays.with_columns(rows, snapshot_key=np.full(len(rows), draft.id))
    draft.store.append("fact_feature", built, "* REPLACE (ST_GeomFromWKB(geom) AS geom)")


def _delete(draft: Draft, table: str, column: str, values: Ints) -> None:
    if len(values):
        condition, tables = among_keys(column, values)
        draft.store.write(f"DELETE FROM {table} WHERE {condition}", None, **tables)


def _write_problems(draft: Draft, stored: pa.Table, problems: pa.Table) -> None:
    store, changed = draft.store, differing_problems(stored, problems)
    listed = to_numpy(stored["feature_key"])
    _delete(draft, "feature_problem", "feature_key", gone := listed[arrays.among(listed, changed)])
    added = problems.filter(arrays.among(to_numpy(problems["feature_key"]), changed))
    store.append("feature_problem", added)
    draft.counts["problems_gained"] += len(added) - len(gone)
    draft.counts["problems_changed"] += len(changed)
