"""The daemon's work in one process: evaluates the sensors, and executes the runs that they ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.build import standalone_definitions
from osm_pipeline.orchestration.instance import open_instance
from osm_pipeline.orchestration.runs import failure_text

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Headless:
    def __init__(self, definitions: dg.Definitions, instance: dg.DagsterInstance) -> None:
        self.instance = instance
        self.repository = private_api.repository_of(definitions)
        self._cursors: dict[str, str | None] = {}

    def requests(self, sensor_name: str) -> tuple[list[dg.RunRequest], str | None]:
        """What one tick asks for, or why it asks for nothing."""
        cursor = self._cursors.get(sensor_name)
        tick = private_api.evaluate_sensor(self.instance, self.repository, sensor_name, cursor)
        self._cursors[sensor_name] = tick.cursor
        for event in tick.asset_events:
            self.instance.report_runless_asset_event(event)
        return list(tick.run_requests or ()), tick.skip_message

    def tick(self, sensor_name: str) -> list[dg.ExecuteInProcessResult]:
        job_name = str(self.repository.get_sensor_def(sensor_name).job_name)
        return [
            self.run(job_name, each.run_config, tags=each.tags, asset_selection=each.asset_selection)
            for each in self.requests(sensor_name)[0]
        ]

    def run_until_idle(self) -> Iterator[dg.ExecuteInProcessResult]:
        """Each run as it ends, until no sensor asks for one. Raises PipelineError if one fails."""
        for sensor_name in ("replication_sensor", "product_sensor", "postgis_sensor", "delta_sensor"):
            while self.repository.has_sensor_def(sensor_name) and (results := self.tick(sensor_name)):
                for result in results:
                    if not result.success:
                        cause = failure_text(self.instance, result.run_id)
                        raise PipelineError(cause, f"Dagster's UI has the log of run {result.run_id}.")
                    yield result

    def run(self, job_name: str, run_config: Any = None, **options: Any) -> dg.ExecuteInProcessResult:
        """A failure is in the result. `options` go to `execute_in_process`."""
        return self.repository.get_job(job_name).execute_in_process(
            {**_QUIET, **(run_config or {})}, instance=self.instance, raise_on_error=False, **options
        )


@contextmanager
def headless(home: Home) -> Iterator[Headless]:
    """On the home's own instance, so that the UI shows these runs later."""
    with open_instance(home) as instance:
        yield Headless(standalone_definitions(home), instance)
