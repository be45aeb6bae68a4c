"""Arrays that grow with the store, kept in files so that the system can page them out."""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.checked_arrays import Arrays, CheckedArrays, read_arrays
from osm_pipeline._util.checksums import append_page_checksums


class MappedArray:
    def __init__(self, file: Path, dtype: DTypeLike) -> None:
        self._file, self._dtype = file, dtype
        self.size = 0
        file.unlink(missing_ok=True)  # an earlier array may still be mapped from it
        file.touch()

    def add(self, values: NDArray[Any]) -> None:
        with self._file.open("ab") as stream:
            stream.write(np.ascontiguousarray(values, self._dtype).data)
        self.size += values.size

    def mapped(self) -> NDArray[Any]:
        if not self.size:  # an empty file cannot be mapped
            return np.empty(0, self._dtype)
        return np.asarray(np.memmap(self._file, self._dtype, "r+"))


class MappedBinary:
    """The same for an Arrow array of binary values."""

    def __init__(self, file: Path) -> None:
        self._bytes, self._offsets = (
            MappedArray(file, np.uint8),
            MappedArray(file.with_suffix(".ends"), np.int64),
        )
        self._offsets.add(np.zeros(1, np.int64))

    @property
    def size(self) -> int:
        return self._offsets.size - 1

    def add(self, values: pa.Array | pa.ChunkedArray) -> None:
        data, offsets = arrays.bytes_of(values)
        self._offsets.add(self._bytes.size + offsets[1:])
        self._bytes.add(data)

    def mapped(self) -> pa.Array:
        values = arrays.binary_of(self._bytes.mapped(), self._offsets.mapped())
        return values.cast(pa.binary()) if self._bytes.size < 1 << 31 else values  # with half the offsets


def write_arrays(file: Path, named: Mapping[str, Any]) -> None:
    # An Arrow file's columns are of one length, so each array is the one list in a single row.
    row = pa.record_batch(
        {name: pa.LargeListArray.from_arrays([0, len(values)], values) for name, values in named.items()}
    )
    with pa.ipc.new_file(str(file), row.schema) as writer:
        writer.write(row)
    append_page_checksums(file)


def map_arrays(file: Path) -> tuple[mmap.mmap, Arrays]:
    """What `write_arrays` wrote, and the pages that it lies in."""
    with file.open("rb") as stream:
        pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if pages[-6:] == b"ARROW1":  # a diff that was cached under store format 2 has no checksums
        return pages, Arrays(read_arrays(pa.py_buffer(pages)))
    return pages, CheckedArrays(file, pages)
