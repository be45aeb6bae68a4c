"""What every op and asset does around its work: taking turns at the store, and explaining a failure."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb
from dagster_duckdb import DuckDBResource
from filelock import FileLock
from pydantic import Field, PrivateAttr

from osm_pipeline._util.files import is_locked
from osm_pipeline._util.quoting import quoted
from osm_pipeline.alerts.incidents import incident_of_hold
from osm_pipeline.config.home import Home
from osm_pipeline.errors import OnHold, PipelineError
from osm_pipeline.operations.kept_writer import KeptWriter
from osm_pipeline.operations.polling import place_of
from osm_pipeline.operations.session import Session
from osm_pipeline.orchestration import private_api, residence, run_locks
from osm_pipeline.orchestration.names import ERROR_TAG, FEATURES, INCIDENT_TAG
from osm_pipeline.orchestration.region import Region
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.stewardship.holds import active_hold
from osm_pipeline.store.state_file import read_state

Context = dg.AssetExecutionContext | dg.OpExecutionContext | dg.AssetCheckExecutionContext
Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


class AuthorConfig(dg.Config):
    actor: str | None = Field(None, description="Who is responsible. Default: the setting `actor`.")
    note: str | None = Field(None, description="Why. It goes on the change set.")

    def keywords(self) -> dict[str, Any]:
        """The fields are named as `Pipeline` names them. A field that is left empty counts as not given."""
        return {name: value for name, value in self.model_dump().items() if value != ""}


class StepPipeline(Pipeline):
    """It records the run on what it writes. A step may hold its `session` across several calls."""

    def __init__(self, home: Path, run_id: str | None = None, kept: KeptWriter | None = None) -> None:
        self._session = self.session = Session(Home.at(home).path, run_id=run_id, is_by_hand=False, kept=kept)


@contextmanager
def pipeline_for(context: Context, region: Region, *, wait_for_turn: bool = True) -> Iterator[StepPipeline]:
    """Turns the pipeline's errors into Dagster failures.

    The steps of one store take turns, however many runs or processes the instance allows at once.
    """
    resource: StoreResource = getattr(context.resources, region.resource_key)
    database = Path(resource.database)
    turn = FileLock(database.parent / "locks" / "dagster_step.lock")
    instance, run = context.instance, context.run
    try:
        with ExitStack() as stack:
            if is_claimed := region.may_claim(run):
                private_api.add_run_tags(instance, run, region.run_tags)
            tags = residence.admit(instance, region, run)
            if tags and (is_claimed or region.owns(run)):
                private_api.add_run_tags(instance, run, tags)
            if private_api.has_one_process(context.job_def):
                run_locks.hold_for_run(instance, region.home, run.run_id)
            else:
                stack.enter_context(run_locks.held_for_step(region.home, run.run_id))
            if wait_for_turn:
                if is_locked(Path(turn.lock_file)):
                    context.log.info("Waiting for another step that is using this store.")
                stack.enter_context(turn)
            yield StepPipeline(database.parent, run.run_id, resource.kept)
            residence.confirm(instance, region, run)
    except PipelineError as error:
        raise failure(context, region, error) from None


def incident_of(home: Home, error: PipelineError) -> str:
    """Stays the same for as long as one hold, or one kind of error, keeps the store where it is."""
    if isinstance(error, OnHold) and (hold := active_hold(home)):
        return incident_of_hold(hold)
    return f"{type(error).__name__}/{place_of(read_state(home)) or 'empty'}"


def failure(
    context: Context, region: Region, error: PipelineError, incident: str | None = None, **metadata: Any
) -> dg.Failure:
    """Also tags the region's own run, which is how the sensors tell one failure from another."""
    run = context.instance.get_run_by_id(context.run.run_id)
    if run and region.owns(run):
        tags = {ERROR_TAG: type(error).__name__, INCIDENT_TAG: incident or incident_of(region.home, error)}
        private_api.add_run_tags(context.instance, run, tags)
    return dg.Failure(
        region.worded(str(error)), {"remedy": region.worded(error.remedy), **metadata}, allow_retries=False
    )


class StoreResource(DuckDBResource):
    """The live store, under the writer's lock. To read, use an ordinary resource on the published copy."""

    _kept: KeptWriter = PrivateAttr(default_factory=KeptWriter)

    @property
    def kept(self) -> KeptWriter:
        """Keeps the store open from one step of a run to the next."""
        return self._kept

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._kept.close()

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with StepPipeline(Path(self.database).parent).session.open() as writer:
            store = writer.store
            for name, value in self.connection_config.items():
                store.execute(f"SET {quoted(name)} = ?", [value])
            yield store.connection


def show(context: dg.OpExecutionContext, region: Region, outcome: str, details: dict[str, Any]) -> None:
    """The run's page leaves out an observation's description, so the outcome is logged and listed too."""
    context.log.info(outcome)
    context.log_event(dg.AssetObservation(region.key(FEATURES), outcome, {"outcome": outcome, **details}))
