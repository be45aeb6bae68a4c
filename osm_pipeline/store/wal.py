"""Where DuckDB keeps a file's write-ahead log."""

import shutil
from pathlib import Path

from osm_pipeline._util.files import link_folder

_SUFFIXES = (".wal", ".wal.checkpoint", ".wal.recovery")


def wal_files(database: Path) -> list[Path]:
    """The database's log files that exist."""
    return [file for file in _with_suffixes(database) if file.exists()]


def copy_wal(database: Path, copy: Path) -> None:
    for file, target in zip(_with_suffixes(database), _with_suffixes(copy), strict=True):
        if file.exists():
            shutil.copyfile(file, target)


def make_room_for_wal(home: Path, database: Path) -> None:
    """DuckDB takes a `?` for the start of a URL's query, and writes the log of `a?b/x` to `a.wal?b/x`.

    For such a home, a link there leads back to its folder `wal`, so that the log stays in the home.
    """
    if "?" in str(home.resolve()):
        link_folder(_with_suffixes(home)[0], home / "wal")
        _with_suffixes(database)[0].parent.mkdir(exist_ok=True)


def _with_suffixes(path: Path) -> list[Path]:
    before, mark, after = str(path.resolve()).partition("?")
    return [Path(before + suffix + mark + after) for suffix in _SUFFIXES]
