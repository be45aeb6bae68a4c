"""The code location of every machine: one region for each home that the machine has."""

import logging
import os
from pathlib import Path

import dagster as dg

from osm_pipeline import PipelineError, build_definitions

regions = []
for file in sorted(Path(os.environ["OSM_HOMES"]).glob("*/osm_pipeline.toml")):
    try:
        regions.append(build_definitions(file.parent, file.parent.name))
    except PipelineError as error:  # one folder's name must not stop the others
        logging.warning("%s is left out. %s %s", file.parent, error.cause, error.remedy)

defs = dg.Definitions.merge(dg.Definitions(executor=dg.in_process_executor), *regions)
