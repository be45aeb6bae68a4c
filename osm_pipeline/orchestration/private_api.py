"""Every use of Dagster that its public API does not cover. Check these first when upgrading Dagster."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecord
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus as CheckStatus
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, DynamicPartitionsTable
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from dagster._grpc.server import DagsterApiServer

DAEMON_MODULE = "dagster._daemon"  # the command `dagster-daemon`, which need not be on the PATH
_KEYS_IN_A_STATEMENT, _MOST_ENGINES = 10_000, 32


@cache
def reuse_sqlite_engines() -> None:
    """For a process of our own. Dagster would compile each statement, and read its migrations, every time."""
    engines: dict[str, sqlalchemy.Engine] = {}

    def engine_for(url: str, **options: Any) -> sqlalchemy.Engine:
        if len(engines) > _MOST_ENGINES:  # each run has a file of its own
            engines.clear()
        return engines.get(url) or engines.setdefault(url, sqlalchemy.create_engine(url, **options))

    for module in (sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage):
        vars(module)["create_engine"] = engine_for
    ScriptDirectory.from_config = cache(ScriptDirectory.from_config)  # type: ignore[method-assign]


def start_runs_by(context: BaseContext) -> None:
    """For a code server of our own, which would start a new interpreter for each run."""
    DagsterApiServer._mp_ctx = property(lambda server: context, lambda server, its_own: None)  # type: ignore[assignment]


def open_instance(folder: Path) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(str(folder))


def read_value(instance: dg.DagsterInstance, key: str) -> str | None:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def write_value(instance: dg.DagsterInstance, key: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: value})


def add_run_tags(instance: dg.DagsterInstance, run: dg.DagsterRun, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run.run_id, tags)


def events_of(
    instance: dg.DagsterInstance, run_id: str, *kinds: dg.DagsterEventType
) -> Sequence[dg.EventLogEntry]:
    return instance.all_logs(run_id, of_type=set(kinds))


def time_of_last_event(instance: dg.DagsterInstance, run_id: str) -> float:
    records = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return records[0].timestamp if records else 0


def has_one_process(job: dg.JobDefinition) -> bool:
    return job.executor_def.name == dg.in_process_executor.name


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str) -> None:
    instance.report_run_failed(run, why)


def announce_cancellation(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str) -> None:
    """A run that is interrupted after this counts as canceled, and not as failed."""
    instance.report_run_canceling(run, why)


def cancel_run(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str) -> None:
    instance.report_run_canceled(run, why)


def launches_runs_here(instance: dg.DagsterInstance) -> bool:
    """The default launcher starts runs from the process that evaluates sensors."""
    return isinstance(instance.run_launcher, dg.DefaultRunLauncher)


def assets_of_run(job: dg.JobDefinition) -> Collection[dg.AssetKey]:
    return job.asset_layer.selected_asset_keys


def log_checks(context: Any, results: Sequence[dg.AssetCheckResult]) -> None:
    """Each names its asset's latest materialization, or Dagster would compare times in whole seconds."""
    records = context.instance.get_asset_records([*{each.asset_key for each in results}])
    targets = {
        each.asset_entry.asset_key: AssetCheckEvaluationTargetMaterializationData(
            storage_id=built.storage_id, run_id=built.run_id, timestamp=built.timestamp
        )
        for each in records
        if (built := each.asset_entry.last_materialization_record)
    }
    for each in results:
        assert each.asset_key and each.check_name
        evaluation = each.asset_key, each.check_name, each.passed, each.metadata, targets.get(each.asset_key)
        # The method takes one, though its signature does not say so.
        context.log_event(dg.AssetCheckEvaluation(*evaluation, severity=each.severity))


def last_check_metadata(instance: dg.DagsterInstance, check: dg.AssetCheckKey) -> Mapping[str, Any]:
    """The plain values of its last result."""
    ended = {CheckStatus.SUCCEEDED, CheckStatus.FAILED}
    found = instance.event_log_storage.get_asset_check_execution_history(check, 1, None, ended)
    last = found[0].evaluation if found else None
    return {name: each.value for name, each in last.metadata.items()} if last else {}


def all_have_results(instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckKey]) -> bool:
    """By the UI's rule, which hides a result that is older than its asset's latest materialization."""
    results = instance.event_log_storage.get_latest_asset_check_execution_by_key(checks)
    entries = (
        each.asset_entry for each in instance.get_asset_records([*{each.asset_key for each in checks}])
    )
    latest = {each.asset_key: each.last_materialization_record for each in entries}

    def is_shown(check: dg.AssetCheckKey) -> bool:
        result, built = results.get(check), latest.get(check.asset_key)
        if not result or result.status == CheckStatus.PLANNED or not result.evaluation:
            return False
        if not built or built.run_id == result.run_id:
            return True
        target = result.evaluation.target_materialization_data
        return target.storage_id == built.storage_id if target else built.timestamp < result.create_timestamp

    return all(map(is_shown, checks))


def is_stopped(instance: dg.DagsterInstance, sensor: str) -> bool:
    return any(
        each.instigator_name == sensor and not each.is_running for each in instance.all_instigator_state()
    )


def runs_on_show(instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckKey]) -> set[str]:
    """The runs that hold these checks' latest results."""
    return {
        each.run_id
        for each in instance.event_log_storage.get_latest_asset_check_execution_by_key(checks).values()
    }


def latest_check_result(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, *, passed: bool, before: int | None = None
) -> AssetCheckExecutionRecord | None:
    status = {CheckStatus.SUCCEEDED if passed else CheckStatus.FAILED}
    found = instance.event_log_storage.get_asset_check_execution_history(check, 1, before, status)
    return found[0] if found else None


def built_partitions(instance: dg.DagsterInstance, asset: dg.AssetKey) -> set[str]:
    return instance.get_materialized_partitions(asset)


def delete_partitions(instance: dg.DagsterInstance, name: str, keys: Sequence[str]) -> None:
    """The public method commits once for each key, so that 10,000 would outlast a sensor's tick."""
    events, table = instance.event_log_storage, DynamicPartitionsTable
    if not isinstance(events, SqlEventLogStorage):
        for key in keys:
            instance.delete_dynamic_partition(name, key)
        return
    for start in range(0, len(keys), _KEYS_IN_A_STATEMENT):
        chosen = table.c.partition.in_(keys[start : start + _KEYS_IN_A_STATEMENT])
        with events.index_connection() as connection:
            connection.execute(table.delete().where(table.c.partitions_def_name == name, chosen))


def delete_runs(instance: dg.DagsterInstance, run_ids: Collection[str]) -> None:
    """Also deletes the files and check results that Dagster's own deletion leaves behind."""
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


def repository_of(definitions: dg.Definitions) -> dg.RepositoryDefinition:
    return definitions.get_repository_def()


def evaluate_sensor(
    instance: dg.DagsterInstance, repository: dg.RepositoryDefinition, name: str, cursor: str | None
) -> Any:
    """One tick, with its run requests resolved as the daemon would resolve them."""
    with dg.build_sensor_context(
        instance, cursor, sensor_name=name, repository_def=repository, instance_ref=instance.get_ref()
    ) as context:
        return repository.get_sensor_def(name).evaluate_tick(context)
