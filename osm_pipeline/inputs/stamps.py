"""Tells without reading an input whether it may have changed. It imports nothing slow."""

import time
from contextlib import suppress

from osm_pipeline._util.file_use import is_being_written
from osm_pipeline._util.files import stamp_of
from osm_pipeline.config.home import Home

_SECONDS_OF_DOUBT = 60  # after that, it is an editor that merely keeps the file open


def stamp_of_input(home: Home, name: str) -> str:
    return f"{stamp_of(*home.input_files(name))} {home.settings.inputs[name]!r} {is_arriving(home, name)}"


def is_arriving(home: Home, name: str) -> bool:
    """Whether a program has just written to it, and has not closed it. SQLite needs no such care."""
    for file in home.input_files(name):
        with suppress(OSError):
            is_new = abs(time.time() - file.stat().st_mtime) < _SECONDS_OF_DOUBT
            if is_new and ".gpkg" not in file.suffix.lower() and is_being_written(file):
                return True
    return False
