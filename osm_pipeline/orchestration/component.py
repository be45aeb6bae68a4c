"""`OsmPipelineComponent`: a region in a Dagster project, declared in a `defs.yaml`."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from osm_pipeline.errors import UsageError
from osm_pipeline.orchestration.build import build_definitions
from osm_pipeline.orchestration.defs.replication.load import LoadConfig, load_sensor
from osm_pipeline.orchestration.region import Region


class OsmPipelineComponent(dg.Component, dg.Model, dg.Resolvable):
    """Keeps an OpenStreetMap region current in DuckDB. Relative paths start at the defs.yaml's folder."""

    home: str = Field(description="The folder of the store and its osm_pipeline.toml.")
    name: str | None = Field(
        default=None, description="The prefix of its assets and jobs. Each region needs its own."
    )
    extract: str | None = Field(default=None, description="The path or URL to load while there is no store.")
    feed: str | None = Field(default=None, description="The extract's feed. Default: the one in its header.")
    sequence: int | None = Field(
        default=None, description="What the extract is current to. Default: its header."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        def located(place: str) -> str:
            return place if "://" in place else str((context.path / Path(place).expanduser()).resolve())

        home = Path(located(self.home))
        definitions = build_definitions(home, self.name)
        if not self.extract and (self.feed or self.sequence is not None):
            raise UsageError(
                "`feed` and `sequence` describe an extract, and none is given.", "Add `extract`."
            )
        if not self.extract:
            return definitions
        feed = located(self.feed) if self.feed else None
        first_load = LoadConfig.model_validate(
            {"extract": located(self.extract), "feed": feed, "sequence": self.sequence}
        )
        return dg.Definitions.merge(
            definitions, dg.Definitions(sensors=[load_sensor(Region(home, self.name), first_load)])
        )
