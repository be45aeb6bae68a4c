"""Times osm-pipeline and osm2pgsql in turn on one workload, checks their rows, and prints the ratios."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import click
import psutil

from benchmarks import peer as osm2pgsql
from benchmarks import products, workload
from benchmarks.measure import Measured, measure, total, typical
from benchmarks.source import Source, default_source
from benchmarks.workload import LARGE, REAL, SCATTERED, Workload
from osm_pipeline.config.home import Home
from osm_pipeline.model.keys import label
from osm_pipeline.store.writer import open_store

BARE = ("--no-refresh", "--no-publish")
# osm2pgsql does not mend rings, follow nested relations or keep parts of cut lines alike.
MIN_AGREEMENT = 0.995

Runs = dict[str, list[Measured]]


def ours(home: Home, *arguments: object) -> Measured:
    os.sync()  # so that no step pays for the writes of the one before
    return measure(sys.executable, "-m", "osm_pipeline", *arguments, "--home", home.path)


def load(home: Home, work: Workload) -> Measured:
    shutil.rmtree(home.path, ignore_errors=True)
    return ours(home, "load", work.extract, "--feed", work.feed, *BARE)


def value(home: Home, sql: str) -> int:
    with open_store(home) as store:
        return int(store.value(sql))


def check_rows(home: Home, work: Workload, peer: osm2pgsql.Peer) -> str:
    """Ours must equal a fresh load of what osmium makes of the diffs, and the peer must agree."""
    after = work.folder / "after.osm.pbf"
    if not after.exists():
        header = f"--output-header=osmosis_replication_sequence_number={REAL[-1]}"
        subprocess.run(
            ["osmium", "apply-changes", work.extract, *map(work.diff, REAL), header, "-o", after], check=True
        )
    ours(home, "reconcile", "--against", after, *BARE)
    with open_store(home) as store:
        keys = {key for (key,) in store.rows("SELECT feature_key FROM fact_feature")}
    theirs = peer.feature_keys()
    agreement = len(keys & theirs) / len(keys | theirs)
    if agreement < MIN_AGREEMENT:
        raise SystemExit(
            f"The two sides kept different features: {[*map(label, sorted(keys ^ theirs)[:10])]}"
        )
    return f"{len(keys):,} features, equal to a fresh load; {agreement:.2%} the same as osm2pgsql's"


def compare(home: Home, work: Workload, small: Workload, rounds: int) -> None:
    runs: Runs = defaultdict(list)
    with osm2pgsql.running_peer() as peer:
        for _ in range(rounds):
            load(home, small)
            runs["small"].append(ours(home, "update", "--until", REAL[-1], *BARE))
            runs["peer load"].append(peer.load(work.extract))
            runs["load"].append(load(home, work))
            runs["peer real"].append(total([peer.append(work.diff(sequence)) for sequence in REAL]))
            runs["real"].append(ours(home, "update", "--until", REAL[-1], *BARE))
        sizes = home.store_file.stat().st_size / 1e6, peer.size_mb()
        print(check_rows(home, work, peer), flush=True)
        runs["peer scattered"].append(total([peer.append(work.diff(sequence)) for sequence in SCATTERED]))
    runs["scattered"].append(ours(home, "update", "--until", SCATTERED[-1], *BARE))
    runs["large"].append(ours(home, "update", "--until", LARGE, *BARE))
    runs["reconcile"].append(ours(home, "reconcile", *BARE))
    got = {name: typical(each) for name, each in runs.items()}

    print(f"\n{'':34}{'ours':>10}{'against':>10}{'ratio':>8}{'our peak':>12}")
    for title, mine, other in (
        ("load, against osm2pgsql", "load", "peer load"),
        ("20 real diffs, against osm2pgsql", "real", "peer real"),
        ("20 scattered, against osm2pgsql", "scattered", "peer scattered"),
        ("20 real diffs, against a tenth", "real", "small"),
        ("reconcile, against the load", "reconcile", "load"),
    ):
        row(title, got[mine].seconds, got[other].seconds, "s", got[mine].peak_mb)
    row("size, against osm2pgsql", *sizes, "MB")
    read = "SELECT sum(elements_read) FROM change_set WHERE sequence BETWEEN {} AND {}"
    large, real = value(home, read.format(LARGE, LARGE)), value(home, read.format(REAL[0], REAL[-1]))
    each = got["large"].seconds / large * 1e6, got["real"].seconds / real * 1e6
    row(f"an element of {large:,}, against real", *each, "µs", got["large"].peak_mb)


def time_loads(home: Home, *workloads: Workload) -> None:
    for work in workloads:
        loaded = load(home, work)
        print(
            f"load of {work.folder.name}: {loaded.seconds:.1f} s, {loaded.peak_mb:,.0f} MB at its peak "
            f"({loaded.private_mb:,.0f} private), store {home.store_file.stat().st_size / 1e6:,.0f} MB"
        )
        updated = ours(home, "update", "--until", REAL[-1], *BARE)
        print(f"20 real diffs: {updated.seconds:.1f} s, {updated.peak_mb:,.0f} MB", flush=True)


def time_products(home: Home, work: Workload, tilemaker: bool) -> None:
    load(home, work)
    builds = products.full_builds(home)
    after_a_diff = products.refresh_after_diffs(home, len(REAL))
    print(f"\n{'':34}{'a diff':>10}{'full':>10}{'ratio':>8}{'full peak':>12}")
    for build in builds:
        row(build.name, after_a_diff[build.name], build.seconds, "s", build.peak_mb)
    row(products.ALL, after_a_diff[products.ALL], sum(build.seconds for build in builds), "s")
    print(f"\npublish, whole process: {ours(home, 'refresh').seconds:.2f} s")
    busiest = value(home, "SELECT mode(feature_key) FROM feature_change WHERE change_set_id > 1")
    for command in (("status",), ("history", label(busiest))):
        print(
            f"{command[0]}, whole process: {typical([ours(home, *command) for _ in range(5)]).seconds:.2f} s"
        )
    if tilemaker and shutil.which("tilemaker"):
        peer = products.tilemaker(home, work)
        row("full tiles, against tilemaker", builds[0].seconds, peer.seconds, "s", builds[0].peak_mb)
        print(f"{builds[0].size:,} tiles; tilemaker made {peer.size:,} in {peer.peak_mb:,.0f} MB")


def row(title: str, mine: float, other: float, unit: str, peak_mb: float | None = None) -> None:
    peak = f"{peak_mb:,.0f} MB" if peak_mb else ""
    print(f"{title:34}{mine:8.2f} {unit:2}{other:7.2f} {unit:2}{mine / other:7.3f}{peak:>12}", flush=True)


@click.command()
@click.option("--copies", default=100, show_default=True)
@click.option("--rounds", default=3, show_default=True, help="Loads and real diffs are timed this often.")
@click.option(
    "--extract", type=click.Path(exists=True, path_type=Path), help="Copy this one; give --feed too."
)
@click.option(
    "--feed", type=click.Path(exists=True, path_type=Path), help="A folder of the diffs that follow it."
)
@click.option(
    "--folder", type=click.Path(path_type=Path), default="var/bench", help="Where workloads are kept."
)
@click.option(
    "--only", type=click.Choice(["load", "peer", "products"]), help="One part; `load` needs no peer."
)
@click.option("--tilemaker/--no-tilemaker", default=True, help="It takes many minutes at 100 copies.")
def main(
    copies: int,
    rounds: int,
    extract: Path | None,
    feed: Path | None,
    folder: Path,
    only: str | None,
    tilemaker: bool,
) -> None:
    if (extract is None) != (feed is None):
        raise click.UsageError("--extract and --feed go together.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as scratch:
        source = Source(extract.name, extract, feed) if extract and feed else default_source(Path(scratch))
        work, small = (
            workload.build(source.extract, source.diffs, count, folder / f"{source.name}-{count}")
            for count in (copies, max(1, copies // 10))
        )
        original = source.extract.stat().st_size
        size, home = work.extract.stat().st_size, Home(Path(scratch, "home"))
        print(
            f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.machine()}"
        )
        print(
            f"{source.name} × {copies}: {size / 1e6:.0f} MB, {size / copies / original:.2f} originals a copy"
        )
        if only == "load":
            time_loads(home, small, work)
        if only in (None, "peer"):
            print(f"osm2pgsql {osm2pgsql.version()}; medians of {rounds}", flush=True)
            compare(home, work, small, rounds)
        if only in (None, "products"):
            time_products(home, work, tilemaker)


if __name__ == "__main__":
    main()
