"""Arrays that grow with the store, kept in scratch files so that the system can page them out."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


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
        return np.asarray(np.memmap(self._file, self._dtype, "r"))
