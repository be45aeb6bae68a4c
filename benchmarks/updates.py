"""Loads and diffs, against the release, osm2pgsql and a smaller store. The sides take turns."""

import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.commands import BARE, Commands
from benchmarks.measure import Measured, measure, total, typical
from benchmarks.peer import Peer
from benchmarks.report import heading, row
from benchmarks.workload import LARGE, REAL, SCATTERED, TINY, Workload
from osm_pipeline.model.keys import label
from osm_pipeline.operations.session import Session
from osm_pipeline.store.database import Database

# osm2pgsql does not mend rings, follow nested relations or keep parts of cut lines alike.
MIN_AGREEMENT = 0.995
_UPDATE = """
from osm_pipeline._util.processes import tune_own_process
tune_own_process()
from osm_pipeline import cli
from osm_pipeline.lineage.element_edits import Versions
{}
cli.main()
"""
_WITHOUT_EDITS = "Versions.record = lambda *arguments, **options: None"


def against_the_release(scratch: Path, work: Workload, rounds: int) -> None:
    sides = Commands(scratch / "ours"), Commands(scratch / "release", of_release=True)
    runs: dict[str, tuple[list[Measured], list[Measured]]] = defaultdict(lambda: ([], []))
    for number, side in enumerate(sides):
        runs["load"][number].append(side.load(work))
    for _ in range(rounds):
        for number, side in enumerate(sides):
            tiny = side.copy(f"{side.home.name}-updated")
            tiny.run("switch-feed", work.feed("tiny"), "--sequence", 0, *BARE)
            runs[f"{len(TINY)} diffs of 20 elements"][number].append(tiny.apply_until(TINY[-1]))
            runs["  each after the first"][number].append(Measured(tiny.seconds_between_sequences(), 0))
            real = side.copy(f"{side.home.name}-updated")
            runs["20 real diffs"][number].append(real.apply_until(REAL[-1]))
    updated = [Commands(side.home.with_name(f"{side.home.name}-updated"), side.of_release) for side in sides]
    check_equal_to_a_fresh_load(updated[0].copy("checked"), work, REAL[-1])
    for name, until in (("20 scattered diffs", SCATTERED[-1]), ("the large diff", LARGE)):
        for number, side in enumerate(updated):
            runs[name][number].append(side.apply_until(until))
    check_equal_to_a_fresh_load(updated[0], work, LARGE)
    heading("ours", "release")
    for name, (ours, theirs) in runs.items():
        row(name, typical(ours).seconds, typical(theirs).seconds, "s", typical(ours).peak_mb)


def load_against_the_release(scratch: Path, work: Workload, rounds: int) -> None:
    """With the default products and the published copy, and against a load without those."""
    sides, runs = (Commands(scratch / "ours"), Commands(scratch / "release", of_release=True)), []
    bare = Commands(scratch / "bare")
    for _ in range(rounds):
        runs.append(
            [*(side.run("load", work.extract, "--feed", work.feed()) for side in sides), bare.load(work)]
        )
        for side in sides:
            shutil.rmtree(side.home)
    ours, theirs, without = (typical([*each]) for each in zip(*runs, strict=True))
    heading("ours", "release")
    row("load, with the default products", ours.seconds, theirs.seconds, "s", ours.peak_mb)
    print(runs[-1][0].output, runs[-1][1].output, sep="")
    heading("ours", "bare load")
    row("load, with the default products", ours.seconds, without.seconds, "s")
    row("a compaction after 20 real diffs", _seconds_to_compact(bare), without.seconds, "s")


def _seconds_to_compact(side: Commands) -> float:
    side.apply_until(REAL[-1])
    with Session(side.home).open() as writer:
        started = time.perf_counter()
        writer.compact()
        return time.perf_counter() - started


def cost_of_the_edits(scratch: Path, work: Workload, rounds: int) -> None:
    """Against the same code with `element_edit` left out. It prints the pair with the median ratio."""
    loaded = Commands(scratch / "ours")
    loaded.load(work)
    heading("with edits", "without")
    for name, feed, last in ("20 real diffs", "updates", REAL[-1]), ("100 tiny diffs", "tiny", TINY[-1]):
        pairs = []
        for number in range(2 * rounds + 1):
            pairs.append([0.0, 0.0])
            for which in (number % 2, 1 - number % 2):  # each side goes first in turn
                script = _UPDATE.format(_WITHOUT_EDITS if which else "")
                side = loaded.copy("updated")
                side.run("switch-feed", work.feed(feed), "--sequence", 0, *BARE)
                measure(sys.executable, "-c", script, "update", "--until", last, *BARE, "--home", side.home)
                pairs[-1][which] = 1000 * side.seconds_between_sequences()
        pairs.sort(key=lambda pair: pair[0] / pair[1])
        row(f"each of {name}", *pairs[rounds], "ms")
        print("  the pairs' ratios:", *(f"{ours / without:.2f}" for ours, without in pairs))


def idle_against_the_release(scratch: Path, work: Workload) -> None:
    """With products and a published copy, since an update must find those current too."""
    sides = Commands(scratch / "ours"), Commands(scratch / "release", of_release=True)
    for side in sides:
        side.load(work)
        side.run("refresh")
    runs = [[side.run("update", "--until", 0) for side in sides] for _ in range(7)]
    heading("ours", "release")
    row("an update with nothing to do", *(typical([*each]).seconds for each in zip(*runs, strict=True)), "s")


def against_osm2pgsql(scratch: Path, work: Workload, peer: Peer, rounds: int) -> None:
    loaded, merged = Commands(scratch / "ours"), scratch / "merged.osc.gz"
    subprocess.run(
        ["osmium", "merge-changes", "--simplify", *map(work.diff, REAL), "-Oo", merged], check=True
    )
    loads, ours, theirs = (loaded.load(work), peer.load(work.extract)), [], []
    peer.reset()
    at_once = peer.append(merged)
    for _ in range(rounds):
        updated = loaded.copy("ours-updated")
        ours.append(updated.apply_until(REAL[-1]))
        peer.reset()
        theirs.append(total([peer.append(work.diff(sequence)) for sequence in REAL]))
    with Database.open(updated.home / "osm.duckdb", read_only=True) as db:
        keys, their_keys = (
            {key for (key,) in db.rows("SELECT feature_key FROM fact_feature")},
            peer.feature_keys(),
        )
    agreement = len(keys & their_keys) / len(keys | their_keys)
    if agreement < MIN_AGREEMENT:
        raise SystemExit(
            f"The sides kept different features: {[*map(label, sorted(keys ^ their_keys)[:10])]}"
        )
    print(f"\n{peer.version()}; {agreement:.2%} of {len(keys):,} features are the same on both sides")
    heading("ours", "osm2pgsql")
    row("load", loads[0].seconds, loads[1].seconds, "s", loads[0].peak_mb)
    row("20 real diffs", typical(ours).seconds, typical(theirs).seconds, "s", typical(ours).peak_mb)
    row("  with osm2pgsql's merged into one", typical(ours).seconds, at_once.seconds, "s")
    row("size, with indexes", updated.size_mb(), peer.size_mb(), "MB")


def against_a_tenth(scratch: Path, work: Workload, tenth: Workload, rounds: int) -> None:
    sides = Commands(scratch / "large"), Commands(scratch / "tenth")
    loads = [side.load(each) for side, each in zip(sides, (work, tenth), strict=True)]
    runs = [[side.copy("updated").apply_until(REAL[-1]) for side in sides] for _ in range(rounds)]
    large, small = (typical([*each]) for each in zip(*runs, strict=True))
    heading("ours", "a tenth")
    row("load", loads[0].seconds, loads[1].seconds, "s", loads[0].peak_mb)
    row("  its memory without mapped files", loads[0].private_mb, loads[1].private_mb, "MB")
    row("size, with indexes", sides[0].size_mb(), sides[1].size_mb(), "MB")
    row("20 real diffs", large.seconds, small.seconds, "s", large.peak_mb)


def check_equal_to_a_fresh_load(ours: Commands, work: Workload, sequence: int) -> None:
    """Against what osmium makes of the extract and the diffs. A discrepancy ends the benchmark."""
    after = work.folder / f"after-{sequence}.osm.pbf"
    if not after.exists():
        header = f"--output-header=osmosis_replication_sequence_number={sequence}"
        diffs = map(work.diff, range(1, sequence + 1))
        subprocess.run(["osmium", "apply-changes", work.extract, *diffs, header, "-o", after], check=True)
    done = ours.run("reconcile", "--against", after, *BARE)
    print(f"After sequence {sequence}, against a fresh load: {' '.join(done.output.split())}", flush=True)
