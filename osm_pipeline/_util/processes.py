"""Tunes a process that is our own, and starts child processes."""

import atexit
import ctypes
import gc
import os
import subprocess
import sys
from functools import cache
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


class _RefusePandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This process does without pandas.", name=name)


@cache
def tune_own_process() -> None:
    """Call it before NumPy and pyarrow are imported, and `allow_pandas` before any code of the user's."""
    sys.meta_path.insert(0, _RefusePandas())  # pyarrow imports it if it can, which takes longer than a diff
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and nothing here needs them
    # Each arena of glibc, and the pool of Arrow, keeps what it once held. A few shared arenas keep less.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, os.cpu_count() or 1)
        # Left alone, glibc raises these two until even the largest arrays stay with the process once freed.
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
    sys.setswitchinterval(0.001)  # each statement in the background needs Python's lock several times
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # spares the exit a walk through all objects


def allow_pandas() -> None:
    if refusals := [each for each in sys.meta_path if isinstance(each, _RefusePandas)]:
        sys.meta_path.remove(*refusals)
        if arrow := sys.modules.get("pyarrow"):
            # pyarrow has noted that pandas is missing, and only this makes it look again.
            arrow.table({}).to_pandas()


def start_module(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """The child searches where this process does, so it finds the same code."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env={**os.environ, "PYTHONPATH": search_path}, **options)
