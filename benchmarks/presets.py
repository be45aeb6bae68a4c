"""Times a preset of tables: its full build, and its refresh after a diff at two sizes."""

import statistics
from pathlib import Path

from benchmarks.commands import Commands
from benchmarks.products import full_builds
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home

_ALWAYS_FULL = ("broken_area",)  # it reads only the short table feature_problem
_SETTINGS = """
presets = ["{}"]
tiles.enabled = false
neighbours.enabled = false
statistics.enabled = false
"""


def report(scratch: Path, work: Workload, tenth: Workload, preset: str) -> None:
    homes = [Home(scratch / name) for name in ("whole", "tenth")]
    for home, each in zip(homes, (work, tenth), strict=True):
        Commands(home.path).load(each)
        home.settings_file.write_text(_SETTINGS.format(preset))
    builds, _ = map(full_builds, homes)
    seconds: list[list[float]] = [[], []]
    for sequence in REAL:
        for home, taken in zip(homes, seconds, strict=True):  # the two sizes take turns
            results = Pipeline(home.path).update(until=sequence, no_publish=True).refreshed
            whole = [each for each in results if each.scope == "full" and each.product not in _ALWAYS_FULL]
            if wrong := whole + [each for each in results if each.error]:
                raise RuntimeError(f"Not refreshed in part: {wrong}")
            taken.append(sum(each.seconds for each in results))
    large, small = map(statistics.median, seconds)
    heading("all copies", "a tenth")
    row("the refresh after a real diff", large, small, "s")
    heading("a diff", "in full")
    row("the preset", large, sum(each.seconds for each in builds), "s", max(each.peak_mb for each in builds))
    print(", ".join(f"{each.name}: {each.size:,} rows in {each.seconds:.1f} s" for each in builds))
    Commands(homes[0].path).run("reconcile", "--deep", "--no-publish")
