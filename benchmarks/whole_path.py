"""A sequence with its products and publishing, in a large store and a small one."""

from pathlib import Path
from statistics import median

from benchmarks.commands import Commands, follow_one
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload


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
