"""Times the products: each full build, the refresh after a diff, and tilemaker on the same extract."""

import json
import multiprocessing
import os
import shutil
import sqlite3
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.commands import Commands
from benchmarks.measure import measure, typical, watching
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline.config.home import Home
from osm_pipeline.features.mapping import mapping_of, values_of
from osm_pipeline.ingest.update import update
from osm_pipeline.products.tiles.style import EXTENT
from osm_pipeline.refresh.graph import graph_of
from osm_pipeline.refresh.refreshed import Refreshed
from osm_pipeline.refresh.runner import refresh
from osm_pipeline.store.writer import open_store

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
    with open_store(home) as store:
        _succeeded(refresh(store))
        for _ in range(diffs):
            update(store, until=(store.position().sequence or 0) + 1)
            began = time.perf_counter()
            for result in _succeeded(refresh(store)):
                seconds.setdefault(result.product, []).append(result.seconds)
            seconds.setdefault(ALL, []).append(time.perf_counter() - began)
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
    with open_store(home) as store:
        results = _succeeded(refresh(store, products=[name], full=True))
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
