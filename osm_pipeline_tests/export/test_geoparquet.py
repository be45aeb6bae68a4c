import json
from itertools import pairwise

import duckdb
import geopandas
import pyarrow.parquet as pq
import pytest

from osm_pipeline.export.hilbert import hilbert_sql
from osm_pipeline.model.keys import label
from osm_pipeline_tests.export.homes import publish, rows
from osm_pipeline_tests.town import square

pytestmark = pytest.mark.slow

COLUMNS = ("snapshot_key", "class_key", "area_key", "name", "area_m2")


def stored(home, source):
    query = f"SELECT feature_key, {', '.join(COLUMNS)}, tags, ST_AsWKB(geom) FROM {source}"
    return {key: tuple(rest) for key, *rest in rows(home, query)}


def applied(path, table=(), check_actions=True):
    """What a consumer holds after applying the file."""
    table = dict(table)
    for row in pq.read_table(path).to_pylist():
        if check_actions:
            assert (row["feature_key"] in table) == (row.get("action") in ("modified", "deleted"))
        table.pop(row["feature_key"], None)
        if row.get("action") != "deleted":
            table[row["feature_key"]] = (*(row[name] for name in COLUMNS), dict(row["tags"]), row["geometry"])
    return table


def actions(path):
    return {label(row["feature_key"]): row["action"] for row in pq.read_table(path).to_pylist()}


def metadata(path, key):
    return json.loads(pq.read_metadata(path).metadata[key])


def shop(id, version, name="A"):
    return f"n{id} v{version} x1 y{id} Tshop=bakery,name={name}"


def test_geopandas_reads_the_current_features(sample, export, out):
    export(sample, "geoparquet", out)
    assert applied(out) == stored(sample, "fact_feature")
    frame, geo = geopandas.read_parquet(out), metadata(out, b"geo")
    assert frame.crs.equals("OGC:CRS84")
    assert geo["version"] == "1.1.0"
    assert set(geo["columns"]["geometry"]["geometry_types"]) == set(frame.geom_type)
    assert geo["columns"]["geometry"]["bbox"] == list(frame.total_bounds)
    assert b"ODbL" in pq.read_metadata(out).metadata[b"license"]


def test_the_covering_answers_a_window(sample, export, out):
    export(sample, "geoparquet", out)
    frame = geopandas.read_parquet(out)
    (window,) = frame[frame["name"] == "Town Park"].geometry
    expected = frame[frame.envelope.intersects(window.envelope)]
    assert 1 < len(expected) < len(frame)
    assert set(geopandas.read_parquet(out, bbox=window.bounds).feature_key) == set(expected.feature_key)


def test_neighbours_in_the_file_are_neighbours_on_the_ground(town, export, out):
    town.load(*(f"n{n} v1 x{n * 7 % 16 / 10} y{n * 37 % 256 // 16 / 10} Tshop=yes" for n in range(1, 257)))
    export(publish(town.home), "geoparquet", out)
    frame = geopandas.read_parquet(out)

    def walk(points):
        return sum(a.distance(b) for a, b in pairwise(points))

    assert walk(frame.geometry) < walk(frame.sort_values("feature_key").geometry) / 4


def test_the_curve_never_jumps():
    cells, index = hilbert_sql("(x + 0.5) * 360 / 32 - 180", "(y + 0.5) * 180 / 32 - 90")
    grid = f"SELECT x, y, {cells} FROM range(32) AS xs(x), range(32) AS ys(y)"
    path = duckdb.connect().execute(f"SELECT x, y FROM ({grid}) ORDER BY {index}").fetchall()
    assert {abs(a[0] - b[0]) + abs(a[1] - b[1]) for a, b in pairwise(path)} == {1}


def test_each_way_of_naming_a_past_state(sample, export, out):
    [(applied_at,)] = rows(sample, "SELECT applied_at FROM change_set WHERE sequence = 7")
    expected = stored(sample, "features_at_sequence(7)")
    assert expected != stored(sample, "fact_feature")
    for point in (
        ("--sequence", 7),
        ("--change-set", 8),
        ("--as-of", applied_at.isoformat()),
        ("--source-time", "2024-05-01T15:30:00+02:00"),
    ):
        export(sample, "geoparquet", out, *point)
        assert applied(out) == expected
        assert metadata(out, b"osm_pipeline")["sequence"] == 7


@pytest.mark.parametrize("stops", [(2, 3, 8, 9, 11, 13, 13), (7, 10, 12), (13,)])
def test_a_consumer_resumes_exactly(sample, export, out, stops):
    table, before = {}, {"change_set_id": 0, "applied_at": None}
    for stop in stops:
        export(sample, "geoparquet", out, "--since", before["change_set_id"], "--change-set", stop)
        table, now = applied(out, table), metadata(out, b"osm_pipeline")
        assert table == stored(sample, f"features_at_change_set({stop})")
        assert (now["since_change_set_id"], now["since_applied_at"]) == tuple(
            before[name] for name in ("change_set_id", "applied_at")
        )
        assert rows(sample, "SELECT store_id FROM internal.store") == [(now["store_id"],)]
        assert len(geopandas.read_parquet(out)) == len(actions(out))
        before = now


def test_changes_are_net_and_tombstones_are_bare(town, export, out):
    town.load(shop(1, 1), shop(2, 1), shop(3, 1), shop(4, 1), shop(9, 1))
    town.apply("n4 v2 dD")
    town.apply(shop(1, 2, "B"), "n2 v2 dD", shop(3, 2, "B"), shop(4, 3), shop(5, 1), shop(6, 1))
    town.apply(shop(1, 3, "C"), shop(2, 3), "n3 v3 dD", shop(5, 2, "B"), "n6 v2 dD")
    export(publish(town.home), "geoparquet", out, "--since", 2)
    assert actions(out) == {
        "node/1": "modified",
        "node/2": "modified",
        "node/3": "deleted",
        "node/4": "restored",
        "node/5": "created",
    }
    (tombstone,) = pq.read_table(out, filters=[("action", "=", "deleted")]).to_pylist()
    assert {name: value for name, value in tombstone.items() if value is not None} == {
        "action": "deleted",
        "feature_key": 31,
        "snapshot_key": 4,
        "class_key": "shop",
        "osm_type": "node",
        "osm_id": 3,
    }


@pytest.mark.parametrize("setting", ['granularity = "change_set"', "keep_days = 0"])
def test_without_old_rows_only_the_present_can_be_exported(town, export, out, setting):
    town.configure(f"[history]\n{setting}")
    town.load(shop(1, 1))
    town.apply(shop(1, 2, "B"))
    town.apply(shop(1, 3, "C"))
    if "keep_days" in setting:
        town.pipeline.prune(no_refresh=True)
    export(publish(town.home), "geoparquet", out, "--since", 1)
    assert list(geopandas.read_parquet(out)["name"]) == ["C"]
    whole = out.read_bytes()
    for since in ((), ("--since", 1)):
        assert "cannot answer" in export(town.home, "geoparquet", out, "--change-set", 2, *since, exit_code=3)
    assert out.read_bytes() == whole
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("table", ["feature_change", "change_set"])
def test_a_damaged_record_fails_the_ranges_that_cross_it(town, export, out, table):
    town.load(shop(1, 1))
    town.apply(shop(2, 1))
    town.apply(shop(3, 1))
    town.rows(f"DELETE FROM {table} WHERE change_set_id = 2")
    assert "change set 2 is incomplete" in export(
        publish(town.home), "geoparquet", out, "--since", 1, exit_code=3
    )
    export(town.home, "geoparquet", out, "--since", 2)
    assert actions(out) == {"node/3": "created"}


@pytest.mark.parametrize("selection", [(), ("--bbox", "0,0,2,4")])
def test_a_repair_reaches_a_consumer_that_took_the_hand_edits(town, export, out, selection):
    town.load(shop(1, 1), shop(2, 1), shop(3, 1))
    town.rows("UPDATE fact_feature SET name = 'by hand' WHERE osm_id = 1")
    town.rows("DELETE FROM fact_feature WHERE osm_id = 2")
    town.rows(
        "INSERT INTO fact_feature SELECT * REPLACE (91 AS feature_key) FROM fact_feature WHERE osm_id = 3"
    )
    export(publish(town.home), "geoparquet", out)
    table = applied(out)
    town.pipeline.reconcile(repair=True, no_refresh=True)
    export(publish(town.home), "geoparquet", out, "--since", 1, *selection)
    assert applied(out, table, check_actions=False) == stored(town.home, "fact_feature") != table


def test_a_feature_is_exported_with_every_class(town, export, out):
    nodes, ring = square(1, 0, 0, 0.001)
    town.load(*nodes, f"w1 v1 Tbuilding=yes,shop=bakery {ring}")
    export(publish(town.home), "geoparquet", out)
    (row,) = pq.read_table(out).to_pylist()
    assert (row["classes"], row["subclasses"]) == (["building", "shop"], ["yes", "bakery"])
