"""The store as a Dagster resource."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from dagster_duckdb import DuckDBResource

from osm_pipeline._util.sql_text import quoted
from osm_pipeline.orchestration.step_pipeline import StepPipeline


class StoreResource(DuckDBResource):
    """The live store, under the writer's lock. To read, use an ordinary resource on the published copy."""

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with StepPipeline(Path(self.database).parent).open_store() as store:
            for name, value in self.connection_config.items():
                store.execute(f"SET {quoted(name)} = ?", [value])
            yield store.connection
