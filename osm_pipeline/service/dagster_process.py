"""Runs one of Dagster's own programs, as `python -m` would, with less work for its storage."""

import runpy
import sys

from osm_pipeline.orchestration.private_api import reuse_sqlite_engines

if __name__ == "__main__":
    reuse_sqlite_engines()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
