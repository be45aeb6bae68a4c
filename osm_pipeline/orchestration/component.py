"""`OsmPipelineComponent`: a region in a Dagster project, declared in a `defs.yaml`."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from osm_pipeline.errors import UsageError
from osm_pipeline.orchestration.build import build_definitions
from osm_pipeline.orchestration.defs.replication.load import LoadConfig, load_sensor
from osm_pipeline.orchestration.region import Region
from osm_pipeline.region.request import names_a_file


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

    region: str | None = Field(
        default=None,
        description="The part of the extract to keep: a .geojson or .poly file, W,S,E,N, or relation/ID.",
    )
    buffer_km: float | None = Field(
        default=None, description="How far around it elements are kept. Default: 2."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        def located(place: str) -> str:
            return place if "://" in place else str((context.path / Path(place).expanduser()).resolve())

        home = Path(located(self.home))
        definitions = build_definitions(home, self.name)
        region = located(self.region) if self.region and names_a_file(self.region) else self.region
        feed = located(self.feed) if self.feed else None
        of_extract = {"feed": feed, "sequence": self.sequence, "region": region, "buffer_km": self.buffer_km}
        if not self.extract and any(value is not None for value in of_extract.values()):
            raise UsageError(
                "`feed`, `sequence`, `region` and `buffer_km` describe an extract, and none is given.",
                "Add `extract`.",
            )
        if not self.extract or not definitions.schedules:  # a region whose settings do not work has none
            return definitions
        first_load = LoadConfig.model_validate({"extract": located(self.extract), **of_extract})
        return dg.Definitions.merge(
            definitions, dg.Definitions(sensors=[load_sensor(Region(home, self.name), first_load)])
        )
