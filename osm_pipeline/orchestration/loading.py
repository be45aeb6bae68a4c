"""The first load and a reload, from the UI."""

import dagster as dg
from pydantic import Field

from osm_pipeline.ingest.load import load
from osm_pipeline.operations.finish import finish
from osm_pipeline.orchestration import reporting
from osm_pipeline.orchestration.authors import AuthorConfig
from osm_pipeline.orchestration.resources import StoreResource, explained


class LoadConfig(AuthorConfig):
    extract: str = Field(description="Absolute path or URL of an .osm.pbf or OSM XML file.")
    feed: str | None = Field(None, description="The same for its feed. Default: the file's header.")
    sequence: int | None = Field(None, description="What it is current to. Default: the file's header.")


@dg.op(name="load")
def _load(context: dg.OpExecutionContext, config: LoadConfig, store: StoreResource) -> None:
    with explained(context, store):
        author = config.author(context)
        load(store.home(), config.extract, feed=config.feed, sequence=config.sequence, author=author)
        with store.open() as live:
            finish(live, run_id=context.run.run_id)
            reporting.report_all(context, live)


@dg.job(description="Loads an extract. Over an existing store it records only the differences, as a reload.")
def load_job() -> None:
    _load()
