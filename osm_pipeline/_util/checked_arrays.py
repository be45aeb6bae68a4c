"""Named arrays in a mapped file. A page is checked when it is first read, so a look-up stays cheap."""

import math
import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osm_pipeline._util import arrays, checksums
from osm_pipeline._util.arrays import Ints, to_numpy

SMALL_PAGES = 256  # checking a file of so many at once is quicker than keeping track
_METADATA_BYTES = 8192  # Arrow's own lies within so many of the file's start and end


class Arrays(Mapping[str, pa.Array]):
    """Arrays in memory. `take` and `numbers` are for reading a part of one."""

    def __init__(self, named: Mapping[str, pa.Array]) -> None:
        self._named = named

    def __getitem__(self, name: str) -> pa.Array:
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)

    def take(self, name: str, positions: Ints) -> pa.Array:
        return self._named[name].take(positions)

    def numbers(self, name: str) -> NDArray[Any]:
        """Use only its length, indexing by an array, `reshape`, `take` and `searchsorted`."""
        return to_numpy(self._named[name])


class CheckedArrays(Arrays):
    """Every way to read them raises DamagedFile rather than give a damaged value."""

    def __init__(self, file: Path, pages: mmap.mmap) -> None:
        self._pages = checksums.CheckedPages(file, pages)
        self._is_checked = np.zeros(self._pages.count, bool)
        self._is_all_checked = False
        size = self._pages.size
        self._buffer = pa.py_buffer(pages).slice(0, size)
        edge = size if self._pages.count <= SMALL_PAGES else min(size, _METADATA_BYTES)
        self._check_bytes(self._buffer, np.array([0, size - edge]), np.array([edge, size]))
        super().__init__(read_arrays(self._buffer))

    def __getitem__(self, name: str) -> pa.Array:
        self._check(array := self._named[name], np.array([0]), np.array([len(array)]))
        return array

    def take(self, name: str, positions: Ints) -> pa.Array:
        self.check(name, positions)
        return super().take(name, positions)

    def numbers(self, name: str) -> NDArray[Any]:
        values = super().numbers(name)
        return values if self._is_all_checked else cast(NDArray[Any], _Numbers(self, name, values))

    def check(self, name: str, rows: Ints, width: int = 1) -> None:
        if not self._is_all_checked:
            starts = rows.astype(np.int64) * width
            self._check(self._named[name], starts, starts + width)

    def _check(self, array: pa.Array, starts: Ints, ends: Ints) -> None:
        """All that these ranges of an array consist of. Offsets are checked before they are followed."""
        if self._is_all_checked or not len(starts) or not len(array):
            return
        kind, (validity, *buffers) = array.type, array.buffers()
        if validity:
            self._check_bytes(validity, starts // 8, (ends + 7) // 8)
        if pa.types.is_struct(kind):
            for field in range(kind.num_fields):
                self._check(array.field(field), starts, ends)
        elif pa.types.is_primitive(kind):
            self._check_bytes(buffers[0], starts * kind.bit_width // 8, (ends * kind.bit_width + 7) // 8)
        else:
            is_large = kind.id in (pa.large_binary().id, pa.large_string().id) or pa.types.is_large_list(kind)
            offsets = np.frombuffer(buffers[0], np.int64 if is_large else np.int32, len(array) + 1)
            self._check_bytes(buffers[0], starts * offsets.itemsize, (ends + 1) * offsets.itemsize)
            starts, ends = offsets[starts].astype(np.int64), offsets[ends].astype(np.int64)
            if pa.types.is_nested(kind):
                self._check(array.values, starts, ends)
            elif buffers[1]:
                self._check_bytes(buffers[1], starts, ends)

    def _check_bytes(self, buffer: pa.Buffer, starts: Ints, ends: Ints) -> None:
        offset, size = buffer.address - self._buffer.address, checksums.PAGE_BYTES
        firsts = (starts + offset) // size
        pages = arrays.spans(firsts, (ends + (offset + size - 1)) // size - firsts)
        if len(pages := pages[~self._is_checked[pages]]):
            for page in arrays.distinct(pages).tolist():
                self._pages.check(page)
            self._is_checked[pages] = True
            self._is_all_checked = bool(self._is_checked.all())


class _Numbers:
    """Stands in for a NumPy array, in the few ways that look-ups use one."""

    def __init__(self, owner: CheckedArrays, name: str, values: NDArray[Any]) -> None:
        self._owner, self._name, self._values = owner, name, values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: Ints) -> NDArray[Any]:
        return self.take(rows)

    def reshape(self, *shape: int) -> "_Numbers":
        return _Numbers(self._owner, self._name, self._values.reshape(shape))

    def take(self, rows: Ints, axis: Literal[0] = 0) -> NDArray[Any]:
        self._owner.check(self._name, rows, math.prod(self._values.shape[1:]))
        return self._values.take(rows, axis=axis)

    def searchsorted(
        self, wanted: Ints, side: Literal["left", "right"] = "left", sorter: None = None
    ) -> Ints:
        """A search ends between two values that it has compared. If both are whole, it ended rightly."""
        positions: Ints = self._values.searchsorted(wanted, side)
        if len(self):
            beside = np.concatenate([np.maximum(positions - 1, 0), np.minimum(positions, len(self) - 1)])
            self._owner.check(self._name, beside)
        return positions


def read_arrays(buffer: pa.Buffer) -> dict[str, pa.Array]:
    row = pa.ipc.open_file(buffer).get_batch(0)
    return {name: row[name].values for name in row.column_names}
