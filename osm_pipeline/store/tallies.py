"""Small files in which one process leaves figures for the metrics that another serves.

They are apart from the state file, which a restore replaces and only the lock's holder may write.
"""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home

T = TypeVar("T", bound=msgspec.Struct)


def read_tally(home: Home, kind: type[T]) -> T:
    """One that is missing or damaged starts afresh."""
    try:
        return msgspec.json.decode(_file(home, kind).read_bytes(), type=kind)
    except (OSError, ValueError):
        return kind()


def write_tally(home: Home, tally: msgspec.Struct) -> None:
    """No update fails for the sake of its metrics."""
    with suppress(OSError), atomic_write(_file(home, type(tally)), durable=False) as temporary:
        temporary.write_bytes(msgspec.json.encode(tally))


def _file(home: Home, kind: type) -> Path:
    return home.cache / "metrics" / f"{kind.__name__}.json"
