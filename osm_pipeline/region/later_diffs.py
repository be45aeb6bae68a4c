"""Lays a run of diffs over an extract as it is read, so that a region is cut from the newer state."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.ingest.stages import Diff
from osm_pipeline.ingest.versions import newest_versions
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.sources.files.xml_extract import Batch


def newest_in(diff: Diff) -> pa.Table:
    return newest_versions(diff.changes, diff.origin, allow_reuse=True)[0]


class LaterDiffs:
    """Only their keys and versions stay in memory. The first few may be older than the extract."""

    def __init__(self, diffs: Iterable[pa.Table], file: Path, stored: Iterable[pa.Table] = ()) -> None:
        """Each diff has one version of an element. `stored` elements come on top of them all."""
        self._file, keys, versions = file, [arrays.NO_KEYS], [np.zeros(0, np.int32)]
        with pa.ipc.new_stream(
            str(file), ELEMENTS, options=pa.ipc.IpcWriteOptions(compression="lz4")
        ) as writer:

            def write(tables: Iterable[pa.Table]) -> int:
                for elements in tables:
                    writer.write(elements)
                    keys.append(to_numpy(elements["key"]).copy())
                    versions.append(to_numpy(elements["version"]).copy())
                return sum(map(len, keys))

            rows_of_diffs = write(diffs)
            write(stored)
        all_keys = np.concatenate(keys)
        self._rows = arrays.last_of_each(all_keys)  # each key's last row in the file
        self._keys, self._versions = all_keys[self._rows], np.concatenate(versions)[self._rows]
        self._stands = np.zeros(len(all_keys), bool)
        self._stands[self._rows] = True
        self._is_in_a_diff, self._is_in_the_extract = np.zeros((2, len(self._keys)), bool)
        self._is_in_a_diff[np.searchsorted(self._keys, all_keys[:rows_of_diffs])] = True

    def added(self, *, by_diffs: bool = True) -> Ints:
        """After `over`, the ascending keys that the extract itself lacks."""
        keys: Ints = self._keys[~self._is_in_the_extract & (by_diffs | ~self._is_in_a_diff)]
        return keys

    def over(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The extract's elements that no diff replaces, and then those of the diffs."""
        for batch in batches:
            yield Batch(
                self._unedited(batch.elements), batch.nodes_on_ways and self._unedited(batch.nodes_on_ways)
            )
        first = 0
        with pa.OSFile(str(self._file)) as file:
            for rows in map(pa.table, pa.ipc.open_stream(file)):
                yield Batch(
                    rows.filter(self._stands[first : first + len(rows)] & to_numpy(rows["visible"])), None
                )
                first += len(rows)

    def _unedited(self, elements: pa.Table) -> pa.Table:
        found, positions = arrays.look_up(to_numpy(elements["key"]), self._keys)
        rows, positions = np.flatnonzero(found), positions[found]
        self._is_in_the_extract[positions] = True
        is_stale = self._versions[positions] < to_numpy(elements["version"])[rows]
        self._stands[self._rows[positions[is_stale]]], found[rows[is_stale]] = False, False
        return arrays.only(elements, ~found)
