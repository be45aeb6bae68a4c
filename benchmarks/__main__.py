"""Times osm-pipeline against its release, osm2pgsql and a smaller store, and prints the ratios."""

import compileall
import os
import platform
import shutil
import tempfile
from pathlib import Path

import click
import psutil

import osm_pipeline
from benchmarks import (
    arrivals,
    delta,
    exports,
    fleet,
    pages,
    postgis,
    presets,
    products,
    regions,
    spatial,
    updates,
    whole_path,
    workload,
)
from benchmarks.commands import Commands
from benchmarks.peer import running_peer
from benchmarks.source import Source, default_source, shared_source

PARTS = (
    "release",
    "load",
    "arrivals",
    "idle",
    "edits",
    "peer",
    "scale",
    "path",
    "region",
    "spatial",
    "sync",
    "delta",
    "pbf",
    "roads",
    "quality",
    "pages",
    "products",
    "fleet",
)
_EXISTING = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.option("--copies", default=100, show_default=True)
@click.option(
    "--rounds", default=3, show_default=True, help="The real and the tiny diffs are timed this often."
)
@click.option(
    "--data", type=click.Choice(["andorra", "maldives", "monaco"]), help="Copy this shared data set."
)
@click.option("--extract", type=_EXISTING, help="Copy this one; give --feed too.")
@click.option("--feed", type=_EXISTING, help="A folder of the diffs that follow it.")
@click.option(
    "--folder", type=click.Path(path_type=Path), default="var/bench", help="Where workloads are kept."
)
@click.option("--osm2pgsql", default="osm2pgsql", help="The peer's program, of any version.")
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run these parts alone.")
@click.option("--tilemaker/--no-tilemaker", default=True, help="It takes many minutes at 100 copies.")
def main(
    copies: int,
    rounds: int,
    data: str | None,
    extract: Path | None,
    feed: Path | None,
    folder: Path,
    osm2pgsql: str,
    only: tuple[str, ...],
    tilemaker: bool,
) -> None:
    if (extract is None) != (feed is None):
        raise click.UsageError("--extract and --feed go together.")
    compileall.compile_dir(osm_pipeline.__path__[0], quiet=1)  # as pip does for the release
    if only == ("fleet",):  # it needs no workload
        fleet.report()
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as name:
        if extract and feed:
            source = Source(extract.name, extract, feed)
        else:
            source = shared_source(data) if data else default_source(Path(name))
        work, tenth = (
            workload.build(
                source.extract,
                source.diffs,
                count,
                folder.absolute() / f"{source.name}-{count}",
                "updates",
                "tiny",
            )
            for count in (copies, max(1, copies // 10))
        )
        print(
            f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.machine()}"
        )
        print(f"{source.name} × {copies}: {work.extract.stat().st_size / 1e6:.0f} MB", flush=True)
        for part in only or PARTS:
            scratch = Path(name, part)
            scratch.mkdir()
            if part == "release":
                updates.against_the_release(scratch, work, rounds)
            elif part == "load":
                updates.load_against_the_release(scratch, work, rounds)
            elif part == "arrivals":
                arrivals.against_the_release(scratch, tenth)
            elif part == "idle":
                updates.idle_against_the_release(scratch, work)
            elif part == "edits":
                updates.cost_of_the_edits(scratch, work, rounds)
            elif part == "peer":
                with running_peer(osm2pgsql) as peer:
                    updates.against_osm2pgsql(scratch, work, peer, rounds)
            elif part == "scale":
                updates.against_a_tenth(scratch, work, tenth, rounds)
            elif part == "path":
                whole_path.with_products(scratch, work, tenth)
            elif part == "region":
                regions.report(scratch, work, source, rounds)
            elif part == "spatial":
                with running_peer("psql") as peer:  # it needs the database alone
                    spatial.report(scratch, work, tenth, peer, rounds)
            elif part in ("roads", "quality"):
                presets.report(scratch, work, tenth, part)
            elif part == "fleet":
                fleet.report()
            elif part == "pages":
                pages.report(scratch, work)
            elif part == "pbf":
                exports.pbf_against_a_load(scratch, work)
            elif part == "delta":
                delta.report(scratch, work, tenth)
            elif part == "sync":
                with running_peer("psql") as peer:
                    postgis.report(scratch, work, tenth, peer)
            else:
                products.report(Commands(scratch / "home"), work, tilemaker)
            shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
