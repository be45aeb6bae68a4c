"""Times a command, and watches the memory of it and its children."""

import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    private_mb: float = 0  # the peak without mapped files, which the system takes back when it needs to


def measure(*command: object) -> Measured:
    """Peak memory is the largest sum of resident sizes seen, sampled every 50 ms."""
    peak, private, ended = 0, 0, threading.Event()

    def watch(pid: int) -> None:
        nonlocal peak, private
        while not ended.wait(0.05):
            with suppress(psutil.Error):
                root = psutil.Process(pid)
                uses = [each.memory_info() for each in (root, *root.children(recursive=True))]
                peak = max(peak, sum(use.rss for use in uses))
                private = max(private, sum(use.rss - getattr(use, "shared", 0) for use in uses))

    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        child = subprocess.Popen([*map(str, command)], stdout=output, stderr=subprocess.STDOUT)
        watcher = threading.Thread(target=watch, args=(child.pid,))
        watcher.start()
        code = child.wait()
        seconds = time.perf_counter() - started
        ended.set()
        watcher.join()
        output.seek(0)
        text = output.read()
    if code:
        raise SystemExit(f"{' '.join(map(str, command))} exited {code}:\n{text[-2000:]}")
    return Measured(seconds, peak / 1e6, private / 1e6)


def total(parts: list[Measured]) -> Measured:
    return Measured(sum(each.seconds for each in parts), max(each.peak_mb for each in parts))


def typical(runs: list[Measured]) -> Measured:
    """The median time, and the highest peak."""
    return Measured(median(each.seconds for each in runs), max(each.peak_mb for each in runs))
