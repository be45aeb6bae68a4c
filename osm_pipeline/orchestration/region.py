"""One home's place in a Dagster instance, which it may share with other regions and other people's jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from osm_pipeline.config.home import Home
from osm_pipeline.config.settings import Settings
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import UsageError
from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.names import (
    BY_SEQUENCE,
    DELTA,
    POSTGIS,
    PRIORITY_TAG,
    PUBLISHED,
    REPORT,
    STORE_TAG,
)
from osm_pipeline.orchestration.wording import in_dagsters_words
from osm_pipeline.products.refresh.graph import declared_graph

UI_JOB = "__ASSET_JOB"  # what the UI runs to materialize or backfill a selection


@dataclass(frozen=True)
class Region:
    path: Path
    name: str | None = None
    # Under `up`, where no other team's sensors wait behind ours, a tick may wait for news until this exists.
    stop_file: Path | None = None
    settings: Settings | None = None  # in place of a file that cannot be read

    @property
    def home(self) -> Home:
        """A new one each time, so that edited settings take effect."""
        return Home(self.path).with_settings(self.settings) if self.settings else Home(self.path)

    def named(self, name: str) -> str:
        return f"{self.name}_{name}" if self.name else name

    def worded(self, text: str) -> str:
        """For every message that Dagster shows."""
        return in_dagsters_words(text, self.named(""), self.path)

    def skip(self, text: str) -> dg.SkipReason:
        return dg.SkipReason(self.worded(text))

    def table(self, name: str) -> str:
        """Dagster takes assets with the same table name for one table."""
        return f"{self.name}.{name}" if self.name else name

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.name, asset] if self.name else asset)

    @property
    def resource_key(self) -> str:
        return self.named("store")

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition:
        return dg.DynamicPartitionsDefinition(name=self.partitions_name)

    @property
    def partitions_name(self) -> str:
        return self.named("osm_sequence")

    @property
    def run_tags(self) -> dict[str, str]:
        return {STORE_TAG: self.name or "osm-pipeline"}  # no region's name has a hyphen

    @property
    def urgent_run_tags(self) -> dict[str, str]:
        """For holds. The queue admits one run for each value of the tag, so these pass the store's runs."""
        return {STORE_TAG: f"{self.run_tags[STORE_TAG]}-holds", PRIORITY_TAG: "100"}

    @property
    def tag_values(self) -> list[str]:
        return [tags[STORE_TAG] for tags in (self.run_tags, self.urgent_run_tags)]

    def owns(self, run: dg.DagsterRun) -> bool:
        return run.tags.get(STORE_TAG) in self.tag_values

    def asset_keys(self) -> set[dg.AssetKey]:
        graph = declared_graph(self.home)
        return {
            *map(self.key, (*BY_SEQUENCE, PUBLISHED, REPORT, POSTGIS, DELTA, *graph.names, *graph.inputs))
        }

    def may_claim(self, run: dg.DagsterRun) -> bool:
        """Whether the UI launched it for this region's assets alone. Such a run starts without the tag."""
        if run.job_name != UI_JOB:
            return False
        selected = {
            *(run.asset_selection or ()),
            *(check.asset_key for check in run.asset_check_selection or ()),
        }
        return bool(selected) and selected <= self.asset_keys()

    def recall(self, instance: dg.DagsterInstance, key: str) -> str | None:
        """What the instance has been told about the store is kept in it, so a wipe forgets that too."""
        return private_api.read_value(instance, f"osm_pipeline/{self.named(key)}")

    def remember(self, instance: dg.DagsterInstance, key: str, value: str) -> None:
        private_api.write_value(instance, f"osm_pipeline/{self.named(key)}", value)

    def step(self, name: str) -> dict[str, Any]:
        """The arguments that every op and asset takes."""
        return {"name": self.named(name), "required_resource_keys": {self.resource_key}}

    def step_by_sequence(self, name: str, group: str | None = None) -> dict[str, Any]:
        """Without a `group`, each asset names its own."""
        by_sequence = {"partitions_def": self.partitions, "backfill_policy": dg.BackfillPolicy.single_run()}
        return {**self.step(name), **by_sequence, "group_name": group and self.named(group)}

    def job(self, name: str, description: str, *, urgent: bool = False) -> dict[str, Any]:
        """The arguments that every job takes."""
        tags = self.urgent_run_tags if urgent else self.run_tags
        # The steps take turns at one store, so a process for each would only add its start-up time.
        options = {"run_tags": tags, "executor_def": dg.in_process_executor}
        # A run that is launched from a link, or through GraphQL, gets `tags` and not `run_tags`.
        return {"name": self.named(name), "description": description, "tags": tags, **options}

    def single_op_job(
        self, name: str, description: str, *, urgent: bool = False, signed: bool = False
    ) -> Callable[[Callable[..., Any]], dg.JobDefinition]:
        """A decorator that makes a function the one op of a job. One that is `signed` needs an actor."""

        def define(function: Callable[..., Any]) -> dg.JobDefinition:
            op = dg.op(**self.step(function.__name__))(function)
            if signed:  # Dagster maps a configuration before it accepts the launch
                op = op.configured(_with_an_actor, op.name, op.config_schema.as_field())

            def steps() -> None:
                op()

            job: dg.JobDefinition = dg.job(**self.job(name, description, urgent=urgent))(steps)
            return job

        return define

    def sensor(self, name: str, seconds: int, description: str) -> dict[str, Any]:
        """The arguments that every sensor takes."""
        options = {"minimum_interval_seconds": seconds, "default_status": dg.DefaultSensorStatus.RUNNING}
        return {"name": self.named(name), "description": description, **options}

    def _may_run(self, context: dg.ScheduleEvaluationContext) -> bool:
        """An old home's backup would pass for the region's newest."""
        from osm_pipeline.orchestration.residence import refusal  # it imports this module

        return self.home.store_file.exists() and not refusal(context.instance, self)

    def schedule(self, name: str, setting: str, cron: str, *, running: bool = True) -> dg.ScheduleDefinition:
        try:
            return dg.ScheduleDefinition(
                name=self.named(f"{name}_schedule"),
                job_name=self.named(f"{name}_job"),
                cron_schedule=cron,
                execution_timezone="UTC",
                should_execute=self._may_run,
                default_status=dg.DefaultScheduleStatus.RUNNING
                if running
                else dg.DefaultScheduleStatus.STOPPED,
            )
        except dg.DagsterInvalidDefinitionError:
            remedy = 'Write minute, hour, day, month and weekday, such as "30 3 * * *".'
            raise invalid(self.home.settings_file, setting, f"{cron!r} is no cron schedule", remedy) from None


def _with_an_actor(config: dict[str, Any]) -> dict[str, Any]:
    if not (config.get("dry_run") or (config.get("actor") or "").strip()):
        raise UsageError("This job needs `actor`, which goes on the record.", "Fill in your name.")
    return config
