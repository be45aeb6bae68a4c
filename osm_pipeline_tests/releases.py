"""Runs the release of a store format, which `make install` builds from git."""

import json
import os
import subprocess
import sys
from pathlib import Path

from osm_pipeline_tests.needs import missing

_SCRIPT = """
import json, sys, osm_pipeline.cli
assert osm_pipeline.__file__.startswith(sys.argv[1])
for arguments in json.loads(sys.argv[2]):
    assert (osm_pipeline.cli.cli(arguments, standalone_mode=False) or 0) in (0, int(sys.argv[3])), arguments
"""


def folder_of(format):
    return Path(sys.prefix) / f"release-{format}"


def released(format, home, *commands, or_code=0):
    """Runs these commands, each a tuple of arguments, in one process of that release."""
    if not (folder := folder_of(format)).exists():
        missing(f"the release of store format {format} (`make install` builds it from git)")
    listed = json.dumps([[*map(str, command), "--home", str(home.path)] for command in commands])
    done = subprocess.run(
        [sys.executable, "-P", "-c", _SCRIPT, folder, listed, str(or_code)],
        env={**os.environ, "PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
