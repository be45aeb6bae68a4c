"""`sync --delta` to a folder after each real diff, against a store a tenth the size. The sides take turns."""

from pathlib import Path
from statistics import mean, median
from time import perf_counter
from unittest.mock import patch

import polars as pl
from deltalake import DeltaTable

from benchmarks.commands import Commands
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline import Pipeline, Reader
from osm_pipeline.export.delta.lake import Lake

_PRODUCTS = ("feature_neighbours", "area_stats")
_BOX_DEGREES = 0.01


def report(scratch: Path, work: Workload, tenth: Workload) -> None:
    sides, first = (Commands(scratch / "large"), Commands(scratch / "tenth")), []
    for side, each in zip(sides, (work, tenth), strict=True):
        side.load(each)
        (side.home / "osm_pipeline.toml").write_text("tiles.enabled = false")
        side.run("refresh")
        first.append(side.run("sync", "--delta", _lake(side, "plain"), "--name", "bench"))
        Pipeline(side.home).sync(delta=_lake(side, "products"), name="bench", tables=_PRODUCTS)
    heading("ours", "a tenth")
    row("first sync", first[0].seconds, first[1].seconds, "s", first[0].peak_mb)
    row("  its size", *(_megabytes(_lake(side, "plain")) for side in sides), "MB")

    runs = {(side, kind): [] for side in sides for kind in ("plain", "products")}
    for sequence in REAL:
        for side in sides if sequence % 2 else reversed(sides):  # each goes first in turn
            side.run("update", "--until", sequence)
            for kind in ("plain", "products"):
                runs[side, kind].append(_one_sync(side, _lake(side, kind)))
    for kind, title in (("plain", "sync after a real diff"), ("products", "the same with two products")):
        seconds, written, read = zip(*(zip(*runs[side, kind], strict=True) for side in sides), strict=True)
        row(f"{title}, median", *map(median, seconds), "s")
        row("  written, mean", *map(mean, written), "MB")
        row("  read, mean", *map(mean, read), "MB")
    files, near = zip(*map(_check_and_query, sides), strict=True)
    row("files of fact_feature", *files, "")
    row("  that a box of 1 km needs, median", *near, "")


def _lake(side: Commands, kind: str) -> Path:
    return side.home.with_name(f"{side.home.name}-{kind}")


def _megabytes(lake: Path) -> float:
    return sum(file.stat().st_size for file in lake.rglob("*") if file.is_file()) / 1e6


def _one_sync(side: Commands, lake: Path) -> tuple[float, float, float]:
    """The seconds, and the megabytes that it wrote to the tables and read from their files."""
    get, read = Lake.get, []

    def counted(self: Lake, path: str) -> memoryview:
        read.append(len(data := get(self, path)))
        return data

    size, began = _megabytes(lake), perf_counter()
    with patch.object(Lake, "get", counted):
        result = Pipeline(side.home).sync(delta=lake, name="bench")
    seconds = perf_counter() - began
    if copied := [each for each in result.tables if each.copied_because and each.name != "feature_problem"]:
        raise SystemExit(f"Not sent as changes: {copied}")
    return seconds, _megabytes(lake) - size, sum(read) / 1e6


def _check_and_query(side: Commands) -> tuple[int, float]:
    table, reader = DeltaTable(_lake(side, "plain") / "fact_feature"), Reader(side.home)
    keys = "SELECT feature_key, snapshot_key FROM fact_feature ORDER BY feature_key"
    shared = pl.scan_delta(table).select("feature_key", "snapshot_key").sort("feature_key").collect()
    if not (shared.to_numpy() == reader.sql(keys).to_numpy()).all():
        raise SystemExit(f"The Delta table differs from {side.home}.")
    places = reader.sql("SELECT west, south FROM fact_feature ORDER BY hash(feature_key) LIMIT 50").to_numpy()
    boxes = (
        f"east >= {x} AND west <= {x + _BOX_DEGREES} AND north >= {y} AND south <= {y + _BOX_DEGREES}"
        for x, y in places
    )
    return len(table.file_uris()), median(len(table.file_uris(file_pruning_predicate=box)) for box in boxes)
