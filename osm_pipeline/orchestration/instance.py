"""The Dagster instance that belongs to a home, and the lock that gives it one service at a time."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from osm_pipeline.errors import TryLater
from osm_pipeline.files import link_folder, writing_in, written_aside
from osm_pipeline.home import Home

WORKSPACE = Path(__file__).with_name("workspace.yaml")
_MISREAD_IN_URLS = re.compile("[?%]")
_TEMPLATE = Path(__file__).with_name("dagster.yaml")


def dagster_home(home: Home) -> Path:
    """Writes its `dagster.yaml` if there is none. From then on the file is the user's."""
    file = home.path / "dagster" / _TEMPLATE.name
    if not file.exists():
        with written_aside(file) as aside:
            aside.write_bytes(_TEMPLATE.read_bytes())
    folder = file.parent
    if not _MISREAD_IN_URLS.search(str(folder)):
        return folder
    # Dagster puts the path into a database URL as it is, so it gets a plain name for the folder.
    plain = next(parent for parent in folder.parents if not _MISREAD_IN_URLS.search(str(parent)))
    link = plain / f".osm-pipeline-dagster-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
    link_folder(link, folder)
    return link


@contextmanager
def sole_service(home: Home) -> Iterator[None]:
    """Two daemons on one instance would each launch every run."""
    lock = FileLock(home.path / "locks" / "service.lock")
    with writing_in(home.path / "locks"):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise TryLater(
                f"`up` or `demo` is already running for {home.path}.", "Stop it first, or use another --home."
            ) from None
    try:
        yield
    finally:
        lock.release()
