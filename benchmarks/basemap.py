"""Times the preset `shortbread` against tilemaker: python -m benchmarks.basemap --profile FOLDER"""

import json
import statistics
import tempfile
from pathlib import Path

import click

from benchmarks import workload
from benchmarks.commands import Commands
from benchmarks.measure import Measured, measure
from benchmarks.products import full_builds
from benchmarks.report import heading, row
from benchmarks.source import shared_source
from benchmarks.workload import REAL, Workload
from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.store.live import open_store

_WITH_THE_SEA = """
presets = ["shortbread"]
tiles.enabled = false
neighbours.enabled = false
statistics.enabled = false
"""
# tilemaker takes these two layers from files that it downloads.
_SAME_LAYERS = f"""{_WITH_THE_SEA}
tilesets.shortbread.layers = {{ ocean.enabled = false, boundary_labels.enabled = false }}
"""
_EXISTING = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.command()
@click.option("--profile", type=_EXISTING, required=True, help="The folder of shortbread-tilemaker.")
@click.option("--tilemaker", default="tilemaker", help="The peer's program.")
@click.option("--copies", default=100)
@click.option("--folder", type=click.Path(path_type=Path, resolve_path=True), default="var/bench")
@click.argument("sources", nargs=-1)
def main(profile: Path, tilemaker: str, copies: int, folder: Path, sources: tuple[str, ...]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for source in map(shared_source, sources or ("andorra", "maldives")):
        work, tenth = (
            workload.build(source.extract, source.diffs, count, folder / f"{source.name}-{count}", "updates")
            for count in (copies, max(1, copies // 10))
        )
        print(f"\n{source.name} × {copies}", flush=True)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            _report(Path(name), work, tenth, tilemaker, profile)


def _report(scratch: Path, work: Workload, tenth: Workload, tilemaker: str, profile: Path) -> None:
    whole, small = Commands(scratch / "whole"), Commands(scratch / "tenth")
    whole.load(work)
    small.load(tenth)
    with_sea = [whole.copy("whole-sea"), small.copy("tenth-sea")] if _has_a_coast(whole) else []
    peer = run_tilemaker(tilemaker, profile, work.extract, _extent(whole), scratch)
    print(f"tilemaker: {peer.peak_mb:,.0f} MB, and a file of {_megabytes(scratch / 'tiles.mbtiles')}")
    for homes, settings in (([whole, small], _SAME_LAYERS), (with_sea, _WITH_THE_SEA))[: 1 + bool(with_sea)]:
        for each in homes:
            Home(each.home).settings_file.write_text(settings)
        builds, _ = (full_builds(Home(each.home)) for each in homes)
        size = _megabytes(Home(homes[0].home).tileset_file("shortbread"))
        refresh, at_a_tenth = _refreshes(homes)
        heading("ours" if settings == _SAME_LAYERS else "with sea", "tilemaker")
        seconds, peak_mb = sum(each.seconds for each in builds), max(each.peak_mb for each in builds)
        row("a full build", seconds, peer.seconds, "s", peak_mb)
        row("the refresh after a real diff", refresh, peer.seconds, "s")
        heading("all copies", "a tenth")
        row("that refresh", refresh, at_a_tenth, "s")
        print(
            ", ".join(f"{each.name}: {each.size:,} in {each.seconds:.1f} s" for each in builds), f"({size})"
        )
        homes[1].run("reconcile", "--deep", "--no-publish")


def _refreshes(homes: list[Commands]) -> list[float]:
    """The median seconds for each home. They take turns."""
    seconds: list[list[float]] = [[] for _ in homes]
    for sequence in REAL:
        for each, taken in zip(homes, seconds, strict=True):
            results = Pipeline(each.home).update(until=sequence, no_publish=True).refreshed
            if wrong := [result for result in results if result.error or result.scope == "full"]:
                raise RuntimeError(f"Not refreshed in part: {wrong}")
            taken.append(sum(result.seconds for result in results))
    return [*map(statistics.median, seconds)]


def run_tilemaker(program: str, profile: Path, extract: Path, box: str, folder: Path) -> Measured:
    """Writes tiles.mbtiles in `folder`, without the layers that come from downloads."""
    config = json.loads((profile / "config.json").read_text())
    config["layers"] = {name: layer for name, layer in config["layers"].items() if "source" not in layer}
    (folder / "config.json").write_text(json.dumps(config))
    # The copies' ids are larger than tilemaker can hold. This step is not timed.
    measure("osmium", "renumber", extract, "--output=input.osm.pbf", cwd=folder)
    options = "--input=input.osm.pbf", f"--process={profile / 'process.lua'}", f"--bbox={box}"
    return measure(program, *options, "--config=config.json", "--output=tiles.mbtiles", cwd=folder)


def _extent(ours: Commands) -> str:
    with open_store(Home(ours.home)) as store:
        (box,) = store.rows("SELECT min(west), min(south), max(east), max(north) FROM fact_feature")
    return ",".join(map(str, box))


def _has_a_coast(ours: Commands) -> bool:
    with open_store(Home(ours.home)) as store:
        return bool(store.value("SELECT count(*) FROM fact_feature WHERE tags['natural'] = 'coastline'"))


def _megabytes(file: Path) -> str:
    return f"{file.stat().st_size / 1e6:,.0f} MB"


if __name__ == "__main__":
    main()
