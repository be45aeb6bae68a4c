"""A sequence with its products and publishing, and the time from a diff's arrival until readers see it."""

import shutil
import time
from pathlib import Path
from statistics import median

from benchmarks.commands import BARE, Commands, follow_one
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline import Reader
from osm_pipeline.config.home import Home
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import start, wait_until
from osm_pipeline_tests.service.running import running

_ARRIVALS = range(1, 9)  # the first two are left out of the median, since they copy the store in full


def with_products(scratch: Path, work: Workload, tenth: Workload) -> None:
    sides = Commands(scratch / "large"), Commands(scratch / "tenth")
    for side, each in zip(sides, (work, tenth), strict=True):
        side.load(each)
        print(f"\n{each.folder.name}:\n{side.run('refresh').output}", end="")
    copies = [side.copy(f"{side.home.name}-updated") for side in sides]
    # The sides take turns at each sequence, so that the machine's ups and downs fall on both.
    large, small = zip(
        *([follow_one(each.home, sequence) for each in copies] for sequence in REAL), strict=True
    )
    heading("ours", "a tenth")
    row(
        "20 real diffs, refreshed and published",
        *(sum(each.seconds for each in s) for s in (large, small)),
        "s",
    )
    row("  a sequence, median", *(median(each.seconds for each in s) for s in (large, small)), "s")
    row(
        "  written for a sequence, median",
        *(median(each.written_mb for each in s) for s in (large, small)),
        "MB",
    )
    heading("Dagster", "--follow")
    row("from arrival to readers, median", *(_latency(sides[0], work, up) for up in (True, False)), "s")


def _latency(loaded: Commands, work: Workload, with_dagster: bool) -> float:
    ours = loaded.copy("following")
    home, feed = Home(ours.home), ours.home.with_name("growing-feed")
    shutil.rmtree(feed, ignore_errors=True)
    feed.mkdir()
    (feed / "000").symlink_to(work.feed().absolute() / "000")

    def announce(sequence: int) -> None:
        shutil.copyfile(feed / "000" / "000" / f"{sequence:03d}.state.txt", feed / "next")
        (feed / "next").replace(feed / "state.txt")

    announce(0)
    ours.run("switch-feed", feed, "--sequence", 0, *BARE)
    ours.run("refresh")
    home.settings_file.write_text("feed.poll_seconds = 0.1")
    seconds = []
    with running(home.path, "up") if with_dagster else start(home, "update", "--follow") as service:
        for sequence in _ARRIVALS:
            if with_dagster:
                service.wait_for(lambda reached=sequence - 1: service.has_settled_at(reached))
            time.sleep(1 + sequence / len(_ARRIVALS))  # arrivals fall at all moments between two polls
            began = time.monotonic()
            announce(sequence)
            wait_until(lambda reached=sequence: read_state(home).published_sequence == reached)
            seconds.append(time.monotonic() - began)
            assert Reader(home.path).sequence == sequence
    return median(seconds[2:])
