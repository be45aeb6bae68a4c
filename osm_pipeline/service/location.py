"""The code location of `up`. Each run is a fork of a process that has done the imports."""

import multiprocessing
import os
from pathlib import Path

from osm_pipeline._util.processes import tune_own_process

tune_own_process()

from osm_pipeline.config.home import STOP_FILE_VARIABLE, Home  # noqa: E402
from osm_pipeline.orchestration import private_api  # noqa: E402
from osm_pipeline.orchestration.build import standalone_definitions  # noqa: E402
from osm_pipeline.service.presence import stay_present  # noqa: E402

_stop_file = Path(os.environ[STOP_FILE_VARIABLE])
stay_present(_stop_file.parent)

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["osm_pipeline.service.warm_process"])
private_api.start_runs_by(_context)
private_api.reuse_sqlite_engines()

defs = standalone_definitions(Home.at(), _stop_file)
