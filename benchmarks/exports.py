"""Times `export pbf` against the load of the same elements."""

from pathlib import Path

from benchmarks.commands import Commands
from benchmarks.report import heading, row
from benchmarks.workload import Workload


def pbf_against_a_load(scratch: Path, work: Workload) -> None:
    ours = Commands(scratch / "ours")
    load = ours.load(work)
    ours.run("update", "--until", 20, "--no-refresh")
    heading("export", "load")
    for title, options in ("export pbf", ()), ("export pbf --class highway", ("--class", "highway")):
        export = ours.run("export", "pbf", scratch / "out.osm.pbf", *options)
        row(title, export.seconds, load.seconds, "s", export.peak_mb)
    print(f"The load peaked at {load.peak_mb:,.0f} MB.")
