"""The code location of every machine: one region for each home that the machine has."""

import os
from pathlib import Path

import dagster as dg

from osm_pipeline import build_definitions

homes = [file.parent for file in sorted(Path(os.environ["OSM_HOMES"]).glob("*/osm_pipeline.toml"))]
defs = dg.Definitions.merge(
    dg.Definitions(executor=dg.in_process_executor), *(build_definitions(home, home.name) for home in homes)
)
