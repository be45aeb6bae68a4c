"""Runs the command line: in this process for speed, or as the real program."""

import subprocess
import sys
import time
from contextlib import contextmanager

from click.testing import CliRunner

from osm_pipeline.cli import cli


def run(home, *arguments, code=0):
    result = CliRunner().invoke(cli, ["--home", str(home.path), *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@contextmanager
def start(home, *arguments, **options):
    command = [sys.executable, "-m", "osm_pipeline", *map(str, arguments), "--home", str(home.path)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
