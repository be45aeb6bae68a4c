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
from osm_pipeline.features.members import parts_of
from osm_pipeline.ingest.versions import newest_versions
from osm_pipeline.sources.location import folder_name
from osm_pipeline.store.elements.tables import run_from, run_of
from osm_pipeline.store.index.logs import Run

MOST_DIFFS = 60
MOST_BYTES = 256 << 20  # but the diff before the current one always stays
_CREATED = "created"


class RecentDiffs:
    def __init__(self, home: Home, feed: str | None) -> None:
        self.feed, self.folder = feed, home.recent_diffs / folder_name(feed or "")
        self._runs: dict[int, Run] = {}
        self._sizes: dict[int, int] | None = None  # of the files
        self._newest = 0

    def add(self, sequence: int, changes: pa.Table, origin: str, created: Ints) -> None:
        """Makes this the current diff. `created` are the ascending keys of its new elements."""
        run = run_of(newest_versions(changes, origin, allow_reuse=True)[0])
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

    def runs(self) -> list[Run]:
        """Oldest first, so the current diff is the last."""
        found = []
        # A missing file ends the run, and so does one that a power cut tore.
        with suppress(OSError, ValueError):
            for sequence in range(self._newest, self._newest - MOST_DIFFS - 1, -1):
                if sequence not in self._runs:
                    self._runs[sequence] = run_from(map_arrays(self._file(sequence))[1])
                found.append(self._runs[sequence])
        return found[::-1]

    def current_with_its_parts(self) -> list[Run]:
        """Fewer runs that tell as much about the current diff's elements, since each run slows a look-up."""
        *earlier, current = self.runs()
        found, seen, level = [], current.keys, [current.rows]
        while level and earlier:
            wanted, level = arrays.distinct(*(parts_of(rows)[0] for rows in level)), []
            wanted = wanted[~arrays.among(wanted, seen)]
            seen = arrays.distinct(seen, wanted)
            for run in reversed(earlier):
                is_there, rows = arrays.look_up(wanted, run.keys)
                if is_there.any():
                    level.append(run.rows.take(rows[is_there]))
                    wanted = wanted[~is_there]
            found += level
        return [run_of(pa.concat_tables(found)), current] if found else [current]

    def created(self, keys: Ints) -> Flags:
        """Whether each element was created in these diffs, so that they hold all that uses it."""
        return arrays.among(keys, arrays.distinct(*(to_numpy(run.content[_CREATED]) for run in self.runs())))

    def _file(self, sequence: int) -> Path:
        return self.folder / str(sequence)

    def _sizes_on_disk(self) -> dict[int, int]:
        return {
            int(each.name): each.stat().st_size for each in os.scandir(self.folder) if each.name.isdecimal()
        }


def forget(home: Home) -> None:
    shutil.rmtree(home.recent_diffs, ignore_errors=True)
