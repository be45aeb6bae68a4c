"""What every export shares: a safe place to write, the licence notice, and its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError

NOTICE = (
    "Map data © OpenStreetMap contributors, under the Open Database License 1.0 (ODbL): "
    "https://www.openstreetmap.org/copyright"
)


@dataclass(frozen=True)
class Exported:
    count: int
    unit: str
    change_set_id: int  # the last one that it covers
    warning: str | None = None


@contextmanager
def writing(home: Home, out: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `out` only if all goes well."""
    target = out.resolve()
    is_device = out.absolute().is_relative_to("/dev") and not out.absolute().is_relative_to("/dev/shm")
    if str(out) == "-" or is_device or (out.exists() and not out.is_file()):
        raise UsageError(f"{out} is not a plain file.", "Give the name of a file to write.")
    if home.owns(out):
        raise UsageError(f"{out} is one of the store's own files.", "Give another name.")
    with writing_in(target.parent), atomic_write(target) as temporary:
        temporary.touch()  # an unwritable folder fails here, before any work
        yield temporary
