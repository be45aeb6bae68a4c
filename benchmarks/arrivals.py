"""Diffs that arrive one at a time, against the release: how long readers wait, and what a minute costs."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec
import psutil

from benchmarks.commands import RELEASE, Commands
from benchmarks.report import heading, row
from benchmarks.workload import Workload
from osm_pipeline.store.database import Database
from osm_pipeline_tests.command import wait_until
from osm_pipeline_tests.service.running import free_port

_FIRST = 1, 2  # these copy the store in full, and are not counted
_FOLLOWED, _UNDER_UP = range(3, 21), range(3, 10)


class _Published(msgspec.Struct):
    published_sequence: int | None = None


@dataclass
class _Side:
    commands: Commands
    feed: Path
    waits: list[float] = field(default_factory=list)

    def announce(self, sequence: int) -> None:
        shutil.copyfile(self.feed / "000" / "000" / f"{sequence:03d}.state.txt", self.feed / "next")
        (self.feed / "next").replace(self.feed / "state.txt")

    def deliver(self, sequence: int) -> float:
        home, began = self.commands.home, time.monotonic()
        self.announce(sequence)
        wait_until(
            lambda: (
                msgspec.json.decode((home / "state.json").read_bytes(), type=_Published).published_sequence
                == sequence
            )
        )
        seconds = time.monotonic() - began
        with Database.open(home / "published" / "osm.duckdb", read_only=True) as db:
            assert db.value("SELECT sequence FROM replication_state") == sequence
        return seconds


def against_the_release(scratch: Path, work: Workload) -> None:
    heading("ours", "release")
    with ExitStack() as stack:
        sides = _sides(scratch / "follow", work)
        for side in sides:
            # The release would ask a folder only twice a minute.
            (side.commands.home / "osm_pipeline.toml").write_text("feed.poll_seconds = 0.1")
            stack.enter_context(_service(side, "update", "--follow"))
        for sequence in _FOLLOWED:
            for side in sides:
                time.sleep(1 + sequence % 7 / 70)
                side.waits.append(side.deliver(sequence))
    row("a lone diff, --follow, median", *(median(side.waits) for side in sides), "s")

    with ExitStack() as stack:
        sides = _sides(scratch / "up", work)
        services = [
            stack.enter_context(_service(side, "up", "--port", free_port(), "--map-port", free_port()))
            for side in sides
        ]
        time.sleep(20)
        began, before = time.monotonic(), [*map(_processor_seconds, services)]
        for number, (sequence, side) in enumerate((each, side) for each in _UNDER_UP for side in sides):
            side.waits.append(side.deliver(sequence))
            # A minute for each side. The arrivals fall at all moments between two of the daemon's ticks.
            time.sleep(max(0, began + (number + 1) * (30 + 2.5 / len(_UNDER_UP)) - time.monotonic()))
        minutes = (time.monotonic() - began) / 60
        spent = [(_processor_seconds(each) - at) / minutes for each, at in zip(services, before, strict=True)]
        resident = [sum(each.memory_full_info().pss for each in _family(root)) / 1e6 for root in services]
    row("a lone diff, up, median", *(median(side.waits) for side in sides), "s")
    row("processor time in a minute, up", *spent, "s")
    row("memory between runs, up", *resident, "MB")


def _sides(folder: Path, work: Workload) -> list[_Side]:
    sides = []
    for name in ("ours", "release"):
        side = _Side(Commands(folder / name, of_release=name == "release"), folder / f"{name}-feed")
        side.feed.mkdir(parents=True)
        (side.feed / "000").symlink_to(work.feed().absolute() / "000")
        side.announce(0)
        side.commands.run("load", work.extract, "--feed", side.feed)
        sides.append(side)
    return sides


@contextmanager
def _service(side: _Side, *arguments: object) -> Iterator[psutil.Process]:
    command = [sys.executable, "-P", "-m", "osm_pipeline", *arguments, "--home", side.commands.home]
    environment = os.environ | ({"PYTHONPATH": str(RELEASE)} if side.commands.of_release else {})
    with subprocess.Popen([*map(str, command)], env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            for sequence in _FIRST:
                side.deliver(sequence)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def _family(root: psutil.Process) -> list[psutil.Process]:
    return [root, *root.children(recursive=True)]


def _processor_seconds(root: psutil.Process) -> float:
    """With that of the children that have ended."""
    total = 0.0
    for process in _family(root):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
