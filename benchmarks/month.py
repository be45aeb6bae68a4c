"""Follows a month of minutely diffs for Monaco, one at a time, and compares its last day with its first.

    python -m benchmarks.month [DAYS]

One diff in twenty has edits. A second follower does the first day again while the month's does its last, an
hour each in turn. Exits 1 unless the month ends equal to a fresh load, and its last day is within the limit.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import mean

import osmium
import psutil

from benchmarks.commands import Commands
from benchmarks.report import heading, row
from benchmarks.source import monaco
from osm_pipeline.config.home import Home
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import start, wait_until
from osm_pipeline_tests.town import START, announce, contents, load, stamp, write_osm

LIMIT = 1.1
_HOUR, _DAY, _MINUTES_TO_AN_EDIT = 60, 1440, 20
_FIRST_SHOP, _SHOPS_AT_A_TIME = 10**11, 10


def edits_by_minute(extract: Path, minutes: int) -> dict[int, list[str]]:
    """Each moves a few nodes, opens a shop and closes an older one, so that all days have the same work."""
    chance, edits = random.Random(0), {}
    nodes = [
        (n.id, n.version, n.lon, n.lat) for n in osmium.FileProcessor(extract, osmium.osm.NODE) if not n.tags
    ]
    moved = [chance.sample(nodes, 3) for _ in range(_DAY // _MINUTES_TO_AN_EDIT)]
    for number, minute in enumerate(range(_MINUTES_TO_AN_EDIT, minutes + 1, _MINUTES_TO_AN_EDIT)):
        own, step = sorted(moved[number % len(moved)]), 1e-5 * (1 + number // len(moved) % 2)
        lines = [f"n{node} v{version + 1 + number} x{x + step:.7f} y{y:.7f}" for node, version, x, y in own]
        if number >= _SHOPS_AT_A_TIME:
            lines.append(f"n{_FIRST_SHOP + number - _SHOPS_AT_A_TIME} v2 dD")
        edits[minute] = [*lines, f"n{_FIRST_SHOP + number} v1 x{own[0][2]:.7f} y{own[0][3]:.7f} Tshop=kiosk"]
    return edits


@dataclass(frozen=True)
class Cost:
    seconds: float
    resident_mb: float
    written_mb: float


@dataclass
class Follower:
    home: Home
    feed: Path
    process: subprocess.Popen[str]
    edits: dict[int, list[str]]
    minute: int = 0

    def hour(self) -> Cost:
        """Each diff is announced once the one before has been applied, so the follower finds it alone."""
        assert self.process.stdout
        process, resident = psutil.Process(self.process.pid), []
        written, began = process.io_counters().write_bytes, time.monotonic()
        for _ in range(_HOUR):
            self.minute += 1
            announce(
                self.feed,
                self.minute,
                self.edits.get(self.minute, []),
                START + timedelta(minutes=self.minute),
            )
            while not (line := self.process.stdout.readline()).startswith("Change set"):
                if not line or line.startswith(("Error", "Waiting")):
                    raise SystemExit(f"The follower stopped at minute {self.minute}. {line}")
            resident.append(process.memory_info().rss / 1e6)
        wait_until(lambda: read_state(self.home).published_sequence == self.minute)
        return Cost(
            time.monotonic() - began, mean(resident), (process.io_counters().write_bytes - written) / 1e6
        )


@contextmanager
def following(folder: Path, extract: Path, edits: dict[int, list[str]]) -> Iterator[Follower]:
    home, feed = Home(folder / "home"), folder / "feed"
    announce(feed, 0, [], START)
    Commands(home.path).run("load", extract, "--feed", feed, "--sequence", 0)
    home.settings_file.write_text("feed.poll_seconds = 0.01")
    with start(home, "update", "--follow") as process:
        yield Follower(home, feed, process, edits)
        process.terminate()
        process.wait()


def of_a_day(hours: list[Cost]) -> Cost:
    seconds, resident, written = zip(*(vars(each).values() for each in hours), strict=True)
    return Cost(sum(seconds), mean(resident), sum(written))


def main(days: int) -> bool:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, extract = Path(name), Path(name, "before.osm.pbf")
        header = f"--output-header=osmosis_replication_timestamp={stamp(START)}"
        subprocess.run(["osmium", "cat", monaco().extract, header, "-o", extract], check=True)
        edits = edits_by_minute(extract, days * _DAY)
        month = stack.enter_context(following(folder / "month", extract, edits))
        for day in range(1, days):
            print(f"Day {day}: {of_a_day([month.hour() for _ in range(24)])}", flush=True)
        again = stack.enter_context(following(folder / "again", extract, edits))
        hours = [(month.hour(), again.hour()) for _ in range(24)]
        last, first = (of_a_day([*each]) for each in zip(*hours, strict=True))
        stack.close()
        changes = write_osm(folder / "all.osc", [line for lines in edits.values() for line in lines])
        subprocess.run(
            ["osmium", "apply-changes", extract, changes, "-o", folder / "after.osm.pbf"], check=True
        )
        load(fresh := Home(folder / "fresh"), folder / "after.osm.pbf")
        is_equal = contents(month.home) == contents(fresh)
        print(Commands(month.home.path).run("reconcile", "--deep").output, end="")
    heading("last day", "first day")
    row("time", last.seconds, first.seconds, "s")
    row("resident memory, mean", last.resident_mb, first.resident_mb, "MB")
    row("written", last.written_mb, first.written_mb, "MB")
    print(f"Equal to a fresh load: {'yes' if is_equal else 'NO'}")
    return is_equal and all(getattr(last, name) <= LIMIT * value for name, value in vars(first).items())


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if sys.argv[1:] else 30) else 1)
