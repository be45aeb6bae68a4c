"""Keeps Dagster's own records and the diff cache within a window, and takes backups."""

import shutil
from pathlib import Path

import dagster as dg
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

from osm_pipeline.errors import UsageError
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.lineage.retention import prune_if_due
from osm_pipeline.operations.backup import backup_keeping
from osm_pipeline.orchestration import partitions, runs
from osm_pipeline.orchestration.resources import StoreResource, explained
from osm_pipeline.sources.feed import prune_cache
from osm_pipeline.store.state_file import read_state

_PAGE = 500


@dg.op(name="tidy")
def _tidy(context: dg.OpExecutionContext, store: StoreResource) -> None:
    with explained(context, store):
        home, instance = store.home(), context.instance
        window = home.settings.housekeeping
        removed = {
            "runs": delete_old_runs(instance, window.keep_runs, runs.location_of_run(context.run)),
            "cached_diffs": prune_cache(home.cache, window.keep_diffs),
        }
        if state := read_state(home):
            removed["partitions"] = partitions.trim(instance, home, state)
            if home.settings.history.keep_days is not None:
                with store.open() as live:
                    prune_if_due(live, Author(run_id=context.run.run_id))
    context.add_output_metadata({f"{what}_removed": count for what, count in removed.items()})


@dg.op(name="backup")
def _backup(context: dg.OpExecutionContext, store: StoreResource) -> None:
    with explained(context, store):
        home = store.home()
        settings = home.settings.backup
        if not settings.folder:
            raise UsageError("There is no folder for backups.", f"Set backup.folder in {home.settings_file}.")
        made = backup_keeping(home, home.path / Path(settings.folder).expanduser(), settings.keep)
    context.add_output_metadata({"backup": dg.MetadataValue.path(made)})


@dg.job(description="Removes the oldest runs, partitions and cached diffs. The lineage in the store stays.")
def housekeeping_job() -> None:
    _tidy()


@dg.job(description="Writes a verified backup into `backup.folder`, and keeps the newest few.")
def backup_job() -> None:
    _backup()


def delete_old_runs(instance: dg.DagsterInstance, keep: int, location: str | None) -> int:
    """Deletes the location's finished runs beyond the newest `keep`, and says how many."""
    newest = instance.get_run_ids(limit=keep)
    cursor, deleted = newest[-1] if len(newest) == keep else None, 0
    while cursor and (page := instance.get_runs(cursor=cursor, limit=_PAGE)):
        kept = [run for run in page if not run.is_finished or not runs.is_of(run, location)]
        old = {run.run_id for run in page} - {run.run_id for run in kept}
        _delete_runs(instance, old)
        deleted += len(old)
        cursor = kept[-1].run_id if kept else cursor  # a deleted run cannot be a cursor
    return deleted


def _delete_runs(instance: dg.DagsterInstance, run_ids: set[str]) -> None:
    """With the files and check results that Dagster's own deletion leaves behind."""
    events = instance.event_log_storage
    for run_id in run_ids:
        instance.delete_run(run_id)
        instance.compute_log_manager.delete_logs(prefix=[run_id])
        shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
        if isinstance(events, SqliteEventLogStorage):
            for suffix in ("", "-wal", "-shm"):
                Path(events.path_for_shard(run_id) + suffix).unlink(missing_ok=True)
    if isinstance(events, SqlEventLogStorage):
        with events.index_connection() as connection:
            results = AssetCheckExecutionsTable
            connection.execute(results.delete().where(results.c.run_id.in_(run_ids)))
