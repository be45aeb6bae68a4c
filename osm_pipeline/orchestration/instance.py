"""The Dagster instance that belongs to a home, and the lock that gives it one service at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from osm_pipeline.errors import TryLater
from osm_pipeline.files import written_aside
from osm_pipeline.home import Home
from osm_pipeline.store.lock import WriterLock

WORKSPACE = Path(__file__).with_name("workspace.yaml")
_TEMPLATE = Path(__file__).with_name("dagster.yaml")


def dagster_home(home: Home) -> Path:
    """Writes its `dagster.yaml` if there is none. From then on the file is the user's."""
    file = home.path / "dagster" / _TEMPLATE.name
    if not file.exists():
        with written_aside(file) as aside:
            aside.write_bytes(_TEMPLATE.read_bytes())
    return file.parent


@contextmanager
def sole_service(home: Home) -> Iterator[None]:
    """Two daemons on one instance would each launch every run."""
    WriterLock(home)  # makes the folder of locks, or says why it cannot
    lock = FileLock(home.path / "locks" / "service.lock")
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
