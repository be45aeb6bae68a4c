"""Times the products: each full build, the refresh after a diff, and tilemaker on the same extract."""

import json
import multiprocessing
import os
import shutil
import sqlite3
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.commands import Commands
from benchmarks.measure import measure, typical, watching
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.features.mapping import mapping_of, values_of
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline.products.refresh.refreshed import Refreshed
from osm_pipeline.products.tiles.style import EXTENT
from osm_pipeline.store.live import open_store

ALL = "all products"

# The mapping's classes by their plain keys, with the same properties. The class for any other tag has no
# counterpart, which leaves tilemaker a little less to do.
_LUA = """
local classes = {%s}
node_keys = {}
for _, class in ipairs(classes) do table.insert(node_keys, class.key) end

local function write(object, closed)
    for _, class in ipairs(classes) do
        local value = object:Find(class.key)
        if value ~= "" then
            object:Layer(class.name, closed and class.area)
            object:Attribute("feature_key", object:Id())
            object:Attribute("subclass", value)
            local name = object:Find("name")
            if name ~= "" then object:Attribute("name", name) end
            return
        end
    end
end

function node_function(node) write(node, false) end
function way_function(way) write(way, way:IsClosed()) end
function relation_scan_function(relation)
    local kind = relation:Find("type")
    if kind == "route" or kind == "boundary" or kind == "waterway" then relation:Accept() end
end
function relation_function(relation) write(relation, relation:Find("type") == "boundary") end
"""


@dataclass(frozen=True)
class Build:
    name: str
    seconds: float
    peak_mb: float  # resident, over the process and its workers
    size: int  # tiles or rows


def report(ours: Commands, work: Workload, with_tilemaker: bool) -> None:
    ours.load(work)
    home = Home(ours.home)
    builds = full_builds(home)
    after_a_diff = refresh_after_diffs(home, len(REAL))
    heading("a diff", "in full")
    for build in builds:
        row(build.name, after_a_diff[build.name], build.seconds, "s", build.peak_mb)
    row(ALL, after_a_diff[ALL], sum(build.seconds for build in builds), "s")
    print(f"\nstatus, whole process: {typical([ours.run('status') for _ in range(5)]).seconds:.2f} s")
    if with_tilemaker and shutil.which("tilemaker"):
        peer = tilemaker(home, work)
        row("full tiles, against tilemaker", builds[0].seconds, peer.seconds, "s", builds[0].peak_mb)
        print(f"{builds[0].size:,} tiles; tilemaker made {peer.size:,} in {peer.peak_mb:,.0f} MB")


def full_builds(home: Home) -> list[Build]:
    """Builds each product in full, in a process of its own, and leaves them all current."""
    builds = []
    for name in graph_of(home).names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            with watching(pool.submit(os.getpid).result()) as peaks:
                result = pool.submit(_build, home, name).result()
            builds.append(Build(name, result.seconds, peaks.resident_mb, result.size))
    return builds


def refresh_after_diffs(home: Home, diffs: int = 20) -> dict[str, float]:
    """Applies the next diffs one by one. The median seconds of each product's refresh, and of `ALL`."""
    seconds: dict[str, list[float]] = {}
    pipeline = Pipeline(home.path)
    sequence = pipeline.refresh(no_publish=True).sequence or 0
    for until in range(sequence + 1, sequence + diffs + 1):
        results = _succeeded(pipeline.update(until=until, no_publish=True).refreshed)
        for result in results:
            seconds.setdefault(result.product, []).append(result.seconds)
        seconds.setdefault(ALL, []).append(sum(result.seconds for result in results))
    return {name: statistics.median(each) for name, each in seconds.items()}


def tilemaker(home: Home, workload: Workload) -> Build:
    """Runs tilemaker on the extract, with the home's zooms and layers. Its time includes reading the file."""
    with open_store(home) as store:
        extent = store.rows("SELECT min(west), min(south), max(east), max(north) FROM fact_feature")[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(_tilemaker_config(home)))
        (folder / "process.lua").write_text(_tilemaker_script(home))
        command = ["tilemaker", f"--input={workload.extract.absolute()}", "--output=tiles.mbtiles"]
        measured = measure(*command, f"--bbox={','.join(map(str, extent))}", cwd=folder)
        with closing(sqlite3.connect(folder / "tiles.mbtiles")) as tiles:
            count = tiles.execute("SELECT count(*) FROM tiles").fetchone()[0]
    return Build("tilemaker", measured.seconds, measured.peak_mb, count)


def _build(home: Home, name: str) -> Refreshed:
    results = _succeeded(Pipeline(home.path).refresh(product=name, full=True, no_publish=True).refreshed)
    return next(result for result in results if result.product == name)


def _succeeded(results: list[Refreshed]) -> list[Refreshed]:
    for result in results:
        if result.error:
            raise RuntimeError(f"{result.product} failed: {result.error}")
    return results


def _tilemaker_config(home: Home) -> dict[str, Any]:
    tiles = home.settings.tiles
    simplification = {
        "simplify_below": tiles.max_zoom,
        "simplify_level": 360 * tiles.simplify / (EXTENT << max(tiles.max_zoom - 1, 0)),
        "simplify_ratio": 2,
    }
    return {
        "layers": {
            each.name: {"minzoom": each.min_zoom, "maxzoom": tiles.max_zoom, **simplification}
            for each in mapping_of(home).classes
        },
        "settings": {
            **{"minzoom": tiles.min_zoom, "maxzoom": tiles.max_zoom, "basezoom": tiles.max_zoom},
            **{"include_ids": True, "compress": "gzip", "name": "peer", "version": "1", "description": ""},
        },
    }


def _tilemaker_script(home: Home) -> str:
    entries = []
    for each in mapping_of(home).classes:
        for key in (key for key in each.match if "*" not in key):
            area = "*" in values_of(each.area.get(key, [])) if isinstance(each.area, dict) else each.area
            entries.append(f"{{name = '{each.name}', key = {json.dumps(key)}, area = {json.dumps(area)}}}")
    return _LUA % ", ".join(entries)
