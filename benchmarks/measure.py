"""Times a command, and watches the memory of it and its children."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    private_mb: float = 0  # the peak without mapped files, which the system takes back when it needs to
    output: str = ""


@dataclass
class Peaks:
    resident_mb: float = 0
    private_mb: float = 0


@contextmanager
def watching(pid: int) -> Iterator[Peaks]:
    """The largest sums of memory seen over a process and its children, sampled every 50 ms."""
    peaks, ended, root = Peaks(), threading.Event(), psutil.Process(pid)

    def watch() -> None:
        while not ended.wait(0.05):
            with suppress(psutil.Error):
                uses = [each.memory_info() for each in (root, *root.children(recursive=True))]
                resident, mapped = (sum(getattr(use, n, 0) for use in uses) / 1e6 for n in ("rss", "shared"))
                peaks.resident_mb = max(peaks.resident_mb, resident)
                peaks.private_mb = max(peaks.private_mb, resident - mapped)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        ended.set()
        watcher.join()


def measure(*command: object, cwd: Path | None = None) -> Measured:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        child = subprocess.Popen([*map(str, command)], cwd=cwd, stdout=output, stderr=subprocess.STDOUT)
        with watching(child.pid) as peaks:
            code = child.wait()
            seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if code:
        raise SystemExit(f"{' '.join(map(str, command))} exited {code}:\n{text[-2000:]}")
    return Measured(seconds, peaks.resident_mb, peaks.private_mb, text)


def total(parts: list[Measured]) -> Measured:
    return Measured(sum(each.seconds for each in parts), max(each.peak_mb for each in parts))


def typical(runs: list[Measured]) -> Measured:
    """The median time, and the highest peak."""
    return Measured(median(each.seconds for each in runs), max(each.peak_mb for each in runs))
