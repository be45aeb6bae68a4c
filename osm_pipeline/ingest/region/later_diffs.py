"""Lays a run of diffs over an extract as it is read, so that a region is cut from the newer state."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.ingest import version_rules
from osm_pipeline.ingest.diff_reader import ReadDiff
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.sources.files.xml_extract import Batch


class LaterDiffs:
    """Only their keys and versions stay in memory. The first few may be older than the extract."""

    def __init__(self, diffs: Iterable[ReadDiff], file: Path) -> None:
        self._file, keys, versions = file, [arrays.NO_KEYS], [np.zeros(0, np.int32)]
        with pa.ipc.new_stream(
            str(file), ELEMENTS, options=pa.ipc.IpcWriteOptions(compression="lz4")
        ) as writer:
            for each in diffs:
                newest = version_rules.newest_versions(each.changes, each.diff.source, allow_reuse=True)[0]
                writer.write(newest)
                keys.append(to_numpy(newest["key"]).copy())
                versions.append(to_numpy(newest["version"]).copy())
        all_keys = np.concatenate(keys)
        self._rows = arrays.last_of_each(all_keys)  # each key's last row in the file
        self._keys, self._versions = all_keys[self._rows], np.concatenate(versions)[self._rows]
        self._stands = np.zeros(len(all_keys), bool)
        self._stands[self._rows] = True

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
        is_stale = self._versions[positions] < to_numpy(elements["version"])[rows]
        self._stands[self._rows[positions[is_stale]]], found[rows[is_stale]] = False, False
        return arrays.only(elements, ~found)
