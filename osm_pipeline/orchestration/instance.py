"""The Dagster instance that belongs to a home."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import dagster as dg

from osm_pipeline._util.files import atomic_write, link_folder
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.orchestration import private_api

_MISREAD_IN_URLS = re.compile("[?%]")
_SQLITE_FILES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
_TEMPLATE = Path(__file__).with_name("dagster.yaml")


def instance_file(home: Home) -> Path:
    return home.path / "dagster" / _TEMPLATE.name


def dagster_home(home: Home) -> Path:
    """Writes its `dagster.yaml` if there is none. From then on the file is the user's."""
    file = instance_file(home)
    if not file.exists():
        with atomic_write(file) as temporary:
            temporary.write_bytes(_TEMPLATE.read_bytes())
    folder = file.parent
    if not _MISREAD_IN_URLS.search(str(folder)):
        return folder
    # Dagster puts the path into a database URL as it is, so it gets a plain name for the folder.
    plain = next(parent for parent in folder.parents if not _MISREAD_IN_URLS.search(str(parent)))
    link = plain / f".osm-pipeline-dagster-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
    link_folder(link, folder)
    return link


def open_instance(home: Home) -> dg.DagsterInstance:
    """The home's own instance, which is created first if need be."""
    folder = dagster_home(home)
    try:
        return private_api.open_instance(folder)
    except Exception as error:  # a mistake in dagster.yaml can surface as an error of any library
        cause = " ".join(str(error).split())[:500]
        raise PipelineError(f"Dagster did not start: {cause}", f"Check {folder / _TEMPLATE.name}.") from None


@contextmanager
def sqlite_kept_open(home: Home) -> Iterator[None]:
    """Dagster connects anew for each statement. The last to close a file must merge and sync its log."""
    with ExitStack() as stack:
        for file in filter(Path.exists, (instance_file(home).parent / each for each in _SQLITE_FILES)):
            stack.enter_context(closing(sqlite3.connect(file))).execute("PRAGMA schema_version").fetchall()
        yield
