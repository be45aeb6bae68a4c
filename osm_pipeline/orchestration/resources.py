"""The store as a Dagster resource, and the pipeline's errors as Dagster failures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb
from dagster_duckdb import DuckDBResource

from osm_pipeline.errors import PipelineError
from osm_pipeline.home import Home
from osm_pipeline.ingest.reclassify import reclassify_if_due
from osm_pipeline.orchestration.names import ERROR_TAG, INCIDENT_TAG
from osm_pipeline.store.database import quoted
from osm_pipeline.store.live import Store, open_store
from osm_pipeline.store.state_file import read_state

RunContext = dg.AssetExecutionContext | dg.OpExecutionContext | dg.AssetCheckExecutionContext


class StoreResource(DuckDBResource):
    """The live store, under the writer's lock: a bounded wait, and released whatever happens."""

    def home(self) -> Home:
        """A new one each time, so that edited settings take effect."""
        return Home(Path(self.database).parent)

    @contextmanager
    def open(self) -> Iterator[Store]:
        with open_store(self.home()) as store:
            reclassify_if_due(store)
            yield store

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self.open() as store:
            for name, value in self.connection_config.items():
                store.execute(f"SET {quoted(name)} = ?", [value])
            yield store.connection


def incident_of(home: Home, error: PipelineError) -> str:
    """Stays the same for as long as one kind of error keeps the store where it is."""
    state = read_state(home)
    place = f"{state.store_id[:8]}/{state.position.change_set_id}" if state else "empty"
    return f"{type(error).__name__}/{place}"


def failure(
    context: RunContext, error: PipelineError, incident: str, metadata: Mapping[str, Any] | None = None
) -> dg.Failure:
    """Also tags the run, which is how the sensors tell one failure from another."""
    tags = {ERROR_TAG: type(error).__name__, INCIDENT_TAG: incident}
    context.instance.add_run_tags(context.run.run_id, tags)
    return dg.Failure(str(error), {"remedy": error.remedy, **(metadata or {})}, allow_retries=False)


@contextmanager
def explained(context: RunContext, store: StoreResource) -> Iterator[None]:
    try:
        yield
    except PipelineError as error:
        raise failure(context, error, incident_of(store.home(), error)) from None
