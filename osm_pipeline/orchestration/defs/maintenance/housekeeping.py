"""Keeps Dagster's own records and the diff cache within a window, and takes backups."""

from collections.abc import Sequence, Set

import dagster as dg

from osm_pipeline.errors import UsageError
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.backup import scheduled_place
from osm_pipeline.orchestration import partitions, private_api, runs
from osm_pipeline.orchestration.latest import newest_of
from osm_pipeline.orchestration.names import BY_SEQUENCE
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import pipeline_for
from osm_pipeline.sources.replication.diff_cache import prune_cache
from osm_pipeline.store.state_file import State, read_state

_PAGE = 500


def housekeeping_definitions(region: Region, checks: Sequence[dg.AssetCheckKey]) -> dg.Definitions:
    @region.single_op_job(
        "housekeeping_job",
        "Removes the oldest runs, partitions and cached diffs. The lineage in the store stays.",
    )
    def tidy(context: dg.OpExecutionContext) -> None:
        with pipeline_for(context, region) as pipeline:
            home = pipeline.session.home
            instance, state = context.instance, read_state(home)
            by_sequence = [*map(region.key, (*BY_SEQUENCE, *(state.watermarks if state else ())))]
            before = [private_api.built_partitions(instance, each) for each in by_sequence]
            on_show = _runs_on_show(instance, region, state) | private_api.runs_on_show(instance, checks)
            removed = {
                "runs": delete_old_runs(instance, region, home.settings.housekeeping.keep_runs, on_show),
                "cached_diffs": prune_cache(home.cache, home.settings.housekeeping.keep_diffs),
            }
            if state:  # a partition that has lost its run would look as if it had never been applied
                after = [private_api.built_partitions(instance, each) for each in by_sequence]
                lost = (key for old, new in zip(before, after, strict=True) for key in old - new)
                removed["partitions"] = partitions.trim(
                    instance, region, state, through=max(lost, default="")
                )
            if state and home.settings.history.keep_days is not None:
                with pipeline.session.open() as writer:
                    finish(writer, publish="if due")  # which prunes, if that is due
        context.add_output_metadata({f"{what}_removed": count for what, count in removed.items()})

    @region.single_op_job(
        "backup_job", "Writes a verified backup into `backup.folder`, and keeps the newest few."
    )
    def backup(context: dg.OpExecutionContext) -> None:
        with pipeline_for(context, region) as pipeline:
            home = pipeline.session.home
            if not (place := scheduled_place(home)):
                raise UsageError(
                    "There is no folder for backups.", f"Set backup.folder in {home.settings_file}."
                )
            made = pipeline.backup(place, keep=home.settings.backup.keep)
        context.add_output_metadata({"backup": dg.MetadataValue.path(made.path)})

    settings = region.home.settings
    schedules = [
        region.schedule("housekeeping", "housekeeping.cron", settings.housekeeping.cron),
        region.schedule("backup", "backup.cron", settings.backup.cron, running=bool(settings.backup.folder)),
    ]
    return dg.Definitions(jobs=[tidy, backup], schedules=schedules)


def _runs_on_show(instance: dg.DagsterInstance, region: Region, state: State | None) -> set[str]:
    """Those with an asset's latest materialization, or with that of the store's present sequence."""
    wanted = {None, partitions.key_of(state.position.sequence or 0) if state else None}
    records = (newest_of(instance, asset, key) for asset in region.asset_keys() for key in wanted)
    return {each.run_id for each in records if each}


def delete_old_runs(instance: dg.DagsterInstance, region: Region, keep: int, spared: Set[str]) -> int:
    """Deletes the region's finished runs beyond the newest `keep`, and says how many."""
    newest = runs.own_runs(instance, region, keep)
    cursor, deleted = newest[-1].dagster_run.run_id if len(newest) == keep else None, 0
    while cursor and (page := [each.dagster_run for each in runs.own_runs(instance, region, _PAGE, cursor)]):
        old = [run.run_id for run in page if run.is_finished and run.run_id not in spared]
        private_api.delete_runs(instance, old)
        deleted += len(old)
        # A deleted run cannot be a cursor.
        cursor = next((run.run_id for run in reversed(page) if run.run_id not in old), cursor)
    return deleted
