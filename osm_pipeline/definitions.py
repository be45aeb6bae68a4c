"""The Dagster code location, for the home at $OSM_PIPELINE_HOME or ./var."""

from osm_pipeline.config.home import Home
from osm_pipeline.orchestration.build import standalone_definitions

defs = standalone_definitions(Home.at())
