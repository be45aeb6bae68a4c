"""`sync` after each real diff, against a store a tenth the size. The sides take turns."""

import json
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.commands import Commands
from benchmarks.peer import Peer
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline import Pipeline, Reader

_TABLES = ("--class=highway", "--table=fact_feature", "--table=feature_neighbours", "--table=area_stats")
_SUMS = "SELECT concat_ws(' ', count(*), sum(feature_key), sum(snapshot_key)) FROM {}fact_feature"


def report(scratch: Path, work: Workload, tenth: Workload, peer: Peer) -> None:
    url = f"postgresql://postgres@/postgres?host={peer.folder}"
    sides = Commands(scratch / "large"), Commands(scratch / "tenth")
    first, cursors = [], {}
    for side, each in zip(sides, (work, tenth), strict=True):
        side.load(each)
        (side.home / "osm_pipeline.toml").write_text("tiles.enabled = false")
        side.run("refresh")
        first.append(side.run("sync", url, "--schema", side.home.name, *_TABLES))
        # A second schema, since each change can be sent to one only once.
        side.run("sync", url, "--schema", f"{side.home.name}_called", *_TABLES)
        cursors[side] = Reader(side.home).changes_since().cursor
    peer.query("CHECKPOINT", "postgres")

    def after_one_diff(side: Commands, sequence: int) -> tuple[float, float, float, int]:
        side.run("update", "--until", sequence)
        process = side.run("sync", url, "--schema", side.home.name, "--json")
        tables = json.loads(process.output)["tables"]
        if copied := [each for each in tables if each["copied_because"]]:
            raise SystemExit(f"Sequence {sequence} was not sent as changes: {copied}")
        began = perf_counter()
        Pipeline(side.home).sync(url, schema=f"{side.home.name}_called")
        synced = perf_counter()
        cursors[side] = Reader(side.home).changes_since(cursors[side]).cursor
        read = perf_counter()
        return process.seconds, synced - began, read - synced, sum(each["inserted"] for each in tables)

    runs: dict[Commands, list[tuple[float, ...]]] = {side: [] for side in sides}
    for sequence in REAL:
        for side in sides if sequence % 2 else reversed(sides):  # each goes first in turn
            runs[side].append(after_one_diff(side, sequence))
    for side in sides:
        stored = Reader(side.home).sql(_SUMS.format("")).iloc[0, 0]
        if peer.query(_SUMS.format(f"{side.home.name}."), "postgres").strip() != stored:
            raise SystemExit(f"PostGIS differs from {side.home}.")
    heading("ours", "a tenth")
    row("first sync", first[0].seconds, first[1].seconds, "s", first[0].peak_mb)
    titles = ("sync after a real diff, median", "  without starting a process", "changes_since", "rows sent")
    for figure, (title, unit) in enumerate(zip(titles, ("s", "s", "s", ""), strict=True)):
        row(title, *(median(each[figure] for each in runs[side]) for side in sides), unit)
