"""Cutting a region from a large extract, and following a worldwide feed that has nothing for it."""

import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.commands import BARE, Commands
from benchmarks.measure import measure, total, typical
from benchmarks.report import heading, row
from benchmarks.source import PLANET_MINUTE, Source
from benchmarks.workload import MINUTES, Workload, write_state
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.update import apply_sequence, read_file
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.operations.session import Session
from osm_pipeline.sources.files.change_file import read_changes

_TURNS = 200


def report(scratch: Path, work: Workload, source: Source, rounds: int) -> None:
    """The region is the box of the source's own nodes, which is where the first copy lies."""
    box = subprocess.check_output(["osmium", "fileinfo", "-e", "-g", "data.bbox", source.extract], text=True)
    box, cut = box.strip("()\n"), scratch / "cut.osm.pbf"
    ours, after_osmium = Commands(scratch / "region"), Commands(scratch / "cut")
    runs = []
    for _ in range(rounds):
        for side in (ours, after_osmium):
            shutil.rmtree(side.home, ignore_errors=True)
        loaded = ours.run("load", work.extract, "--region", box, "--feed", work.feed(), *BARE)
        osmium = measure("osmium", "extract", "-s", "smart", "-b", box, work.extract, "-Oo", cut)
        runs.append((loaded, total([osmium, after_osmium.run("load", cut, "--sequence", 0, *BARE)])))
    mine, theirs = (typical([*each]) for each in zip(*runs, strict=True))
    print(f"\n{runs[0][0].output.splitlines()[0]}")
    heading("--region", "osmium")
    row("loading one copy", mine.seconds, theirs.seconds, "s", mine.peak_mb)
    if PLANET_MINUTE.exists():
        _one_diff(ours.copy("one-diff"), after_osmium, scratch)
        _one_day(ours.copy("one-day"), scratch / "planet")


def _one_diff(store: Commands, plain: Commands, scratch: Path) -> None:
    """Each in a transaction of its own on an open store, in turns. `plain` has no region."""
    (empty := scratch / "empty.osc").write_text('<osmChange version="0.6"/>')
    home, seconds = Home(store.home), {name: [] for name in ("planet", "parse", "empty", "parse empty")}

    def apply(writer: Writer, file: Path) -> None:
        apply_sequence(writer, read_file(writer.store, file, writer.store.position().sequence + 1), Author())

    with Session(home.path).open() as opened, Session(plain.home).open() as other:
        steps = {
            "planet": lambda: apply(opened, PLANET_MINUTE),
            "parse": lambda: read_changes(PLANET_MINUTE, "", home.settings.limits),
            "empty": lambda: apply(other, empty),
            "parse empty": lambda: read_changes(empty, "", home.settings.limits),
        }
        for _ in range(_TURNS):
            for name, step in steps.items():
                started = time.perf_counter()
                step()
                seconds[name].append(time.perf_counter() - started)
    ms = {name: 1000 * median(each) for name, each in seconds.items()}
    heading("applied", "parse+empty")
    row("a worldwide diff", ms["planet"], ms["parse"] + ms["empty"] - ms["parse empty"], "ms")


def _one_day(store: Commands, feed: Path) -> None:
    diffs = Workload(feed.parent)
    for sequence in (0, *MINUTES):
        state = write_state(diffs.diff(sequence, feed.name), sequence)
        diffs.diff(sequence, feed.name).symlink_to(PLANET_MINUTE)
    (feed / "state.txt").write_text(state)
    store.run("switch-feed", feed, "--sequence", 0)
    before = store.size_mb()
    day = store.run("update")
    print(
        f"\nOne update catches up {len(MINUTES):,} such diffs, refreshes and publishes "
        f"in {day.seconds:.1f} s, at {day.peak_mb:,.0f} MB. "
        f"The store goes from {before:.1f} to {store.size_mb():.1f} MB."
    )
