"""A store of 20 million features through a day of minutely diffs, and every heavy command on it.

It takes hours and about 50 GB, so each step can be run by itself, in this order.
"""

import os
import shutil
from pathlib import Path
from statistics import median

import click

from benchmarks import workload
from benchmarks.commands import BARE, Commands, follow_one
from benchmarks.measure import watching
from benchmarks.source import monaco
from benchmarks.workload import MINUTES
from osm_pipeline import Pipeline

STEPS = ("load", "products", "follow", "backup", "export", "reconcile")
_WINDOW = 100


def follow(home: Path) -> None:
    with watching(os.getpid()) as peaks:
        first = (Pipeline(home).status().sequence or 0) + 1
        day = []
        for sequence in range(first, MINUTES.stop):
            day.append(follow_one(home, sequence))
            if sequence % _WINDOW == 0:
                print(f"  to {sequence}: {summary(day[-_WINDOW:])}", flush=True)
    print(f"all {len(day):,}: {summary(day)}; {peaks.resident_mb:,.0f} MB at the peak")
    print(f"first {_WINDOW}: {summary(day[:_WINDOW])}\nlast {_WINDOW}: {summary(day[-_WINDOW:])}")


def summary(sequences: list) -> str:
    seconds, cpu, written, features = zip(*(vars(each).values() for each in sequences), strict=True)
    return (
        f"median {median(seconds):.2f} s ({median(cpu):.2f} s of CPU), worst {max(seconds):.2f} s, "
        f"median {median(written):.0f} MB written and {median(features):.0f} features"
    )


@click.command(help=__doc__)
@click.option("--copies", default=3000, show_default=True, help="Of Monaco.")
@click.option("--folder", type=click.Path(path_type=Path), default="var/bench", show_default=True)
@click.argument("steps", nargs=-1, type=click.Choice(STEPS))
def main(copies: int, folder: Path, steps: tuple[str, ...]) -> None:
    source, folder = monaco(), folder.absolute()
    work = workload.build(source.extract, source.diffs, copies, folder / f"monaco-{copies}", "minutely")
    ours, output = Commands(folder / f"monaco-{copies}-home"), folder / "output"
    commands = {
        "load": ("load", work.extract, "--feed", work.feed("minutely"), *BARE),
        "products": ("refresh", "--full"),
        "backup": ("backup", output),
        "export": ("export", "geoparquet", output / "features.parquet"),
        "reconcile": ("reconcile", "--deep"),
    }
    for step in steps or STEPS:
        if step == "follow":
            follow(ours.home)
            continue
        shutil.rmtree(ours.home if step == "load" else output, ignore_errors=True)
        done = ours.run(*commands[step])
        print(
            f"{step}: {done.seconds:,.0f} s, {done.peak_mb:,.0f} MB at the peak "
            f"({done.private_mb:,.0f} private); {Pipeline(ours.home).status().features:,} features "
            f"in {ours.size_mb():,.0f} MB\n{done.output}",
            flush=True,
        )
    shutil.rmtree(output, ignore_errors=True)


if __name__ == "__main__":
    main()
