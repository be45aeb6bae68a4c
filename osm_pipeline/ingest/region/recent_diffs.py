"""The last diffs of a feed, whole, since the parts of one upload may come a diff apart.

They lie in the cache, so the store does not grow with them. A file is written before its sequence commits,
and only an unbroken run up to the current sequence is read. So a kill or a dry run leaves nothing wrong.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline._util.files import writing_in
from osm_pipeline._util.mapped_arrays import map_arrays, write_arrays
from osm_pipeline.config.home import Home
from osm_pipeline.sources.location import folder_name
from osm_pipeline.store.elements.tables import run_from, run_of
from osm_pipeline.store.index.logs import Run

MOST_DIFFS = 60
MOST_BYTES = 256 << 20  # but the diff before the current one always stays
_CREATED = "created"


class RecentDiffs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runs: dict[int, Run] = {}
        self._sizes: dict[int, int] | None = None  # of the files
        self._newest = 0

    def add(self, sequence: int, newest_versions: pa.Table, created: Ints) -> Run:
        """Makes this the current diff. `created` are the ascending keys whose first version it has."""
        run = run_of(newest_versions)
        run.content = {**run.content, _CREATED: pa.array(created)}
        with writing_in(self.folder):
            sizes = self._sizes_on_disk() if self._sizes is None else self._sizes
            write_arrays(unfinished := self.folder / "unfinished", run.content)
            sizes[sequence] = unfinished.replace(self._file(sequence)).stat().st_size
            kept, total = sequence, 0
            while kept in sizes and kept >= sequence - MOST_DIFFS:
                total += sizes[kept]
                if total > MOST_BYTES and kept < sequence - 1:
                    break
                kept -= 1
            for other in [each for each in sizes if not kept < each <= sequence]:
                self._file(other).unlink(missing_ok=True)
                self._runs.pop(other, None)
                del sizes[other]
        self._sizes, self._runs[sequence], self._newest = sizes, run, sequence
        return run

    def runs(self, earlier: int = MOST_DIFFS) -> list[Run]:
        """The current diff and up to so many before it, oldest first."""
        found = []
        with suppress(
            OSError, ValueError
        ):  # a missing file ends the run, and so does one that a power cut tore
            for sequence in range(self._newest, self._newest - earlier - 1, -1):
                if sequence not in self._runs:
                    self._runs[sequence] = run_from(map_arrays(self._file(sequence))[1])
                found.append(self._runs[sequence])
        return found[::-1]

    def created(self, keys: Ints) -> Flags:
        """Whether each element was created in these diffs, so that they hold all that uses it."""
        return arrays.among(keys, arrays.distinct(*(to_numpy(run.content[_CREATED]) for run in self.runs())))

    def _file(self, sequence: int) -> Path:
        return self.folder / str(sequence)

    def _sizes_on_disk(self) -> dict[int, int]:
        return {
            int(each.name): each.stat().st_size for each in os.scandir(self.folder) if each.name.isdecimal()
        }


def folder_for(home: Home, feed: str | None) -> Path:
    return home.recent_diffs / folder_name(feed or "")


def forget(home: Home) -> None:
    shutil.rmtree(home.recent_diffs, ignore_errors=True)
