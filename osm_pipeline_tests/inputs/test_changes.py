"""What follows from a changed input: its change set, the products, guards, backups and exports."""

import hashlib
import json

import pyarrow.parquet as pq
import pyogrio
import pytest

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.errors import OnHold
from osm_pipeline_tests.command import run, start, wait_until
from osm_pipeline_tests.products.outputs import checked
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS

SETTINGS = f"""{NO_PRODUCTS}
inputs.zones = {{ file = "zones.csv", key = "id", attribution = "Zones © the town" }}
products.shop_zone.sql = '''SELECT feature_key, zones.name
    FROM all_shop JOIN zones ON ST_Within(all_shop.geom, zones.geom)'''
"""
SHOPS = [f"n{id} v1 Tshop=tea x{id}.5 y0.5" for id in (1, 2, 3)]


def save(town, **zones):
    """Each is a name, with its id and the longitude at which its square begins."""
    rows = (
        f'{id},{name},"POLYGON (({x} 0, {x + 1} 0, {x + 1} 1, {x} 1, {x} 0))"\n'
        for name, (id, x) in zones.items()
    )
    (file := town.home.path / "zones.csv").write_text("id,name,wkt\n" + "".join(rows))
    return file


@pytest.fixture
def zoned(town):
    def set_up():
        town.configure(SETTINGS)
        town.load(*SHOPS)
        save(town, West=(1, 1), East=(2, 3))
        town.pipeline.update()

    town.once("zoned", set_up)
    return town


def test_a_changed_file_is_a_change_set_and_refreshes_only_what_its_rows_reach(zoned):
    assert zoned.pipeline.update().change_sets == []
    file = save(zoned, Middle=(1, 2), East=(2, 3), Far=(3, 50))
    assert "The input zones has changed" in run(zoned.home, "status", "--check", code=1).stderr
    result = zoned.pipeline.update(actor="ann")
    assert [(each.reason, each.actor, each.source_sha256) for each in result.change_sets] == [
        ("input", "ann", hashlib.sha256(file.read_bytes()).hexdigest())
    ]
    assert [(each.scope, each.size) for each in result.refreshed] == [("partial", 2)]
    assert zoned.rows("FROM shop_zone ORDER BY 1") == [(21, "Middle"), (31, "East")]
    save(zoned, Middle=(1, 2), Far=(3, 50))
    zoned.apply("n1 v2 Tshop=tea x50.5 y0.5")
    checked(zoned)
    assert zoned.rows("SELECT change_set_id, key, action FROM input_change WHERE change_set_id > 2") == [
        (3, "1", "modified"),
        (3, "3", "created"),
        (4, "2", "deleted"),
    ]
    assert zoned.pipeline.reconcile(deep=True).details == []


def test_without_a_key_it_changes_whole_and_once_removed_it_is_gone(zoned):
    zoned.configure(SETTINGS.replace('key = "id", ', ""))
    checked(zoned)
    save(zoned, Middle=(1, 2))
    assert checked(zoned)["shop_zone"].scope == "full"
    zoned.configure(NO_PRODUCTS)
    zoned.pipeline.update()
    assert zoned.rows("FROM duckdb_tables() WHERE table_name IN ('zones', 'shop_zone')") == []


def test_it_is_read_during_a_hold(zoned):
    zoned.pipeline.hold(actor="ann")
    save(zoned, Middle=(1, 2))
    with pytest.raises(OnHold):
        zoned.pipeline.update()
    assert json.loads(run(zoned.home, "sql", "--json", "SELECT name FROM shop_zone").stdout) == [
        {"name": "Middle"}
    ]


@pytest.mark.slow
def test_a_follower_notices_it_between_two_polls(zoned):
    zoned.configure(SETTINGS + "feed.poll_seconds = 600")
    with start(zoned.home, "update", "--follow") as follower:
        assert "sequence 0" in follower.stdout.readline()
        save(zoned, Middle=(1, 2))
        wait_until(lambda: "Middle" in run(zoned.home, "sql", "FROM shop_zone").stdout, 30)


@pytest.mark.parametrize("area", ["zones", "zones/2"])
def test_a_guard_watches_its_zones_as_they_are_now(zoned, area):
    zoned.configure(f'{SETTINGS}[[guards.watch]]\nareas = ["{area}"]')
    zoned.apply("n2 v2 Tshop=books x2.5 y0.5")
    save(zoned, East=(2, 2))
    with pytest.raises(OnHold, match="node/2"):
        zoned.apply("n2 v3 dD")


def test_backups_and_exports_carry_it(zoned, tmp_path):
    for table in ("zones", "shop_zone"):
        run(zoned.home, "export", "geoparquet", out := tmp_path / "out.parquet", "--table", table)
        assert "Zones © the town" in pq.read_schema(out).metadata[b"license"].decode()
    run(zoned.home, "export", "geopackage", out := tmp_path / "out.gpkg", "--table", "zones")
    assert "Zones © the town" in str(pyogrio.read_info(out))
    run(zoned.home, "export", "openlineage", out := tmp_path / "events.jsonl")
    events = [each for each in map(json.loads, out.read_text().splitlines()) if each["outputs"]]
    assert [each["outputs"][0]["name"] for each in events] == ["fact_feature", "zones", "shop_zone"]
    restored = Pipeline(tmp_path / "new").restore(zoned.pipeline.backup(tmp_path / "backup").path)
    assert (restored.change_sets, restored.warnings) == ([], [])
    assert "East" in run(Home(tmp_path / "new"), "sql", "FROM shop_zone").stdout
