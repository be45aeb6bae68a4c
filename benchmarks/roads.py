"""Times the preset `roads`: its full build, and its refresh after a diff at two sizes."""

import statistics
from pathlib import Path

from benchmarks.commands import Commands
from benchmarks.products import full_builds
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home

_SETTINGS = """
presets = ["roads"]
tiles.enabled = false
neighbours.enabled = false
statistics.enabled = false
"""


def report(scratch: Path, work: Workload, tenth: Workload) -> None:
    homes = [Home(scratch / name) for name in ("whole", "tenth")]
    for home, each in zip(homes, (work, tenth), strict=True):
        Commands(home.path).load(each)
        home.settings_file.write_text(_SETTINGS)
    builds, _ = map(full_builds, homes)
    seconds: list[list[float]] = [[], []]
    for sequence in REAL:
        for home, taken in zip(homes, seconds, strict=True):  # the two sizes take turns
            results = Pipeline(home.path).update(until=sequence, no_publish=True).refreshed
            if wrong := [each for each in results if each.error or each.scope == "full"]:
                raise RuntimeError(f"Not refreshed in part: {wrong}")
            taken.append(sum(each.seconds for each in results))
    whole, small = map(statistics.median, seconds)
    heading("all copies", "a tenth")
    row("the refresh after a real diff", whole, small, "s")
    heading("a diff", "in full")
    row("the preset", whole, sum(each.seconds for each in builds), "s", max(each.peak_mb for each in builds))
    print(", ".join(f"{each.name}: {each.size:,} rows in {each.seconds:.1f} s" for each in builds))
    Commands(homes[0].path).run("reconcile", "--deep", "--no-publish")
