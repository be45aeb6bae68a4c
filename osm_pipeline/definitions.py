"""The Dagster code location, for the home at $OSM_PIPELINE_HOME or ./var."""

from osm_pipeline.home import Home
from osm_pipeline.orchestration.assembly import definitions_for

defs = definitions_for(Home.at())
