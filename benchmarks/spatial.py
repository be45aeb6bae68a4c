"""Buildings within 100 m of a waterway: `nearby` against PostGIS, and against a tenth of the data."""

import time
from pathlib import Path
from statistics import median

from benchmarks.commands import Commands
from benchmarks.measure import typical
from benchmarks.peer import Peer
from benchmarks.report import heading, row
from benchmarks.workload import Workload
from osm_pipeline import Pipeline

_JOIN = "nearby(all_building, all_waterway, 100)"
_OURS = f"SELECT count(*), sum(distance_m) FROM {_JOIN}"
_SETTINGS = f"""
tiles.enabled = false
neighbours.enabled = false
statistics.enabled = false
products.riverside.sql = "SELECT left_key AS feature_key, right_key, distance_m FROM {_JOIN}"
edges = [{{downstream = "riverside", rule = "halo", radius_m = 100, classes = ["building", "waterway"]}}]
"""
_TABLE = """
    CREATE TABLE {name} (feature_key bigint, geom geometry);
    COPY {name} FROM '{file}' (FORMAT csv);
    ALTER TABLE {name} ADD geog geography GENERATED ALWAYS AS (geom::geography) STORED;
    CREATE INDEX ON {name} USING gist (geom);
    CREATE INDEX ON {name} USING gist (geog);
    ANALYZE {name}
"""
# PostGIS gets the quicker of these. The second finds candidates by boxes that are a little over 100 m wider.
_THEIRS = [
    f"SELECT count(*), sum(ST_Distance(b.geog, w.geog)) FROM building AS b JOIN waterway AS w ON {condition}"
    for condition in (
        "ST_DWithin(b.geog, w.geog, 100)",
        """b.geom && ST_Expand(w.geom, 0.001 / cos(radians(ST_YMax(w.geom))), 0.001)
           AND _ST_DWithin(b.geog, w.geog, 100, true)""",
    )
]


def report(scratch: Path, work: Workload, tenth: Workload, peer: Peer, rounds: int) -> None:
    large, small = Commands(scratch / "large"), Commands(scratch / "small")
    for side, each in (large, work), (small, tenth):
        side.load(each)
        (side.home / "osm_pipeline.toml").write_text(_SETTINGS)
        side.run("refresh")
    peer.query("CREATE DATABASE osm", "postgres")
    peer.query("CREATE EXTENSION postgis")
    for name in ("building", "waterway"):
        file, rows = peer.folder / f"{name}.csv", f"SELECT feature_key, hex(ST_AsWKB(geom)) FROM all_{name}"
        large.run("sql", f"COPY ({rows}) TO '{file}' (HEADER false)")
        peer.query(_TABLE.format(name=name, file=file))

    ours, on_a_tenth, as_product, theirs = [], [], [], {query: [] for query in _THEIRS}
    for _ in range(rounds):
        ours.append(large.run("sql", "--csv", _OURS))
        on_a_tenth.append(small.run("sql", _OURS))
        as_product.append(large.run("refresh", "--full", "--no-publish"))
        for query, seconds in theirs.items():
            started = time.perf_counter()
            answer = peer.query(query).strip()
            seconds.append(time.perf_counter() - started)
    print(
        f"\nPairs and the sum of their distances: {ours[0].output.split()[-1]} here, and {answer} in PostGIS."
    )
    mine, built, postgis = typical(ours), typical(as_product), min(map(median, theirs.values()))
    heading("nearby", "PostGIS")
    row("one `sql` process", mine.seconds, postgis, "s", mine.peak_mb)
    row("one `refresh --full` of the product", built.seconds, postgis, "s", built.peak_mb)
    heading("all", "a tenth")
    row("one `sql` process", mine.seconds, typical(on_a_tenth).seconds, "s")
    row("a partial refresh after a real diff", _partial_seconds(large), _partial_seconds(small), "s")


def _partial_seconds(side: Commands) -> float:
    results = (Pipeline(side.home).update(until=sequence, no_publish=True) for sequence in range(1, 21))
    return median(each.seconds for result in results for each in result.refreshed if each.scope == "partial")
