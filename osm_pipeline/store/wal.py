"""Where DuckDB keeps a file's write-ahead log."""

import shutil
from pathlib import Path

from osm_pipeline._util.files import link_folder

_SUFFIXES = (".wal", ".wal.checkpoint", ".wal.recovery")


def wal_files(database: Path) -> list[Path]:
    """The database's log files that exist."""
    return [file for suffix in _SUFFIXES if (file := _with_suffix(database, suffix)).exists()]


def copy_wal(database: Path, copy: Path) -> None:
    for suffix in _SUFFIXES:
        if (file := _with_suffix(database, suffix)).exists():
            shutil.copyfile(file, _with_suffix(copy, suffix))


def make_room_for_wal(home: Path, database: Path) -> None:
    """DuckDB takes a `?` for the start of a URL's query, and writes the log of `a?b/x` to `a.wal?b/x`.

    For such a home, a link there leads back to its folder `wal`, so that the log stays in the home.
    """
    if "?" in str(home.resolve()):
        link_folder(_with_suffix(home, ".wal"), home / "wal")
        _with_suffix(database, ".wal").parent.mkdir(exist_ok=True)


def _with_suffix(path: Path, suffix: str) -> Path:
    before, mark, after = str(path.resolve()).partition("?")
    return Path(before + suffix + mark + after)
