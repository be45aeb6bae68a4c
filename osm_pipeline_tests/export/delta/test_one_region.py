import json
import shutil

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, OutOfStep
from osm_pipeline.export.delta import sync as delta_sync
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.postgis.conftest import NO_PRODUCTS, advance, shop
from osm_pipeline_tests.town import load

slow = pytest.mark.slow


def names(lake):
    return dict(lake.read().select("osm_id", "name").rows())


def test_it_copies_once_and_then_sends_the_changes(shops, lake):
    said = run(shops.home, "sync", "--delta", lake.place, "--name", "town").stdout
    assert "town.fact_feature: copied 3 rows, because the region is new there." in said
    advance(shops, shop(1, 2), "n2 v2 dD", shop(4))
    assert lake.sync(shops.home)["fact_feature"] == (2, 2)
    assert names(lake) == {1: "v2", 3: "v1", 4: "v1"}
    assert lake.read("region").select("region", "sequence", "features").rows() == [("town", 1, 3)]
    assert DeltaTable(lake.place / "fact_feature").transaction_version("osm-pipeline/town/sequence") == 1
    lake.assert_equal(shops.home)

    files = {*lake.place.rglob("*")}
    assert {*lake.sync(shops.home).values()} == {(0, 0)} and {*lake.place.rglob("*")} == files


@slow
def test_a_restored_home_takes_over_and_the_old_one_is_kept_out(shops, lake, tmp_path):
    shops.pipeline.backup(tmp_path / "backup")
    advance(shops, shop(1, 2), shop(4))
    lake.sync(shops.home)
    moved = Home(tmp_path / "moved")
    Pipeline(moved.path).restore(tmp_path / "backup")
    assert "restored" in lake.sync(moved)["fact_feature"]
    assert names(lake) == {1: "v1", 2: "v1", 3: "v1"}

    advance(shops, shop(5))
    files = {*lake.place.rglob("*")}
    with pytest.raises(OutOfStep, match="taken over by another home"):
        lake.sync(shops.home)
    assert {*lake.place.rglob("*")} == files
    Pipeline(moved.path).update(until=1)
    assert lake.sync(moved)["fact_feature"] == (1, 2)
    lake.assert_equal(moved)

    lake.sync(shops.home, full=True)
    lake.assert_equal(shops.home)
    with pytest.raises(OutOfStep, match="taken over"):  # a restore lets it take over only once
        lake.sync(moved)


@slow
def test_of_two_byte_copies_of_a_home_only_the_first_to_write_goes_on(shops, lake, tmp_path):
    lake.sync(shops.home)
    twin = Home(shutil.copytree(shops.home.path, tmp_path / "twin"))
    advance(shops)
    Pipeline(twin.path).update()
    lake.sync(twin)
    with pytest.raises(OutOfStep, match="taken over"):
        lake.sync(shops.home)
    lake.assert_equal(twin)


@slow
def test_a_store_that_is_restored_in_place_and_moves_on_is_copied_again(shops, lake, tmp_path):
    shops.pipeline.backup(tmp_path / "backup")
    shops.correct(shop(1, 1, "fixed=yes"))
    shops.pipeline.refresh()
    lake.sync(shops.home)
    shops.pipeline.restore(tmp_path / "backup", force=True)
    advance(shops, shop(4))
    lake.sync(shops.home)
    assert sorted(names(lake)) == [1, 2, 3, 4]
    lake.assert_equal(shops.home)


@slow
def test_another_store_needs_another_name(shops, lake, tmp_path):
    lake.sync(shops.home)
    load(other := Home(tmp_path / "other"), shops.extract(shop(7)), feed=shops.feed)
    Pipeline(other.path).refresh()
    with pytest.raises(OutOfStep, match="comes from another store"):
        lake.sync(other)
    lake.sync(other, full=True)
    assert names(lake) == {7: "v1"}


@slow
def test_removed_text_leaves_every_file(town, lake, tiny_shards):
    town.configure(f"""{NO_PRODUCTS}products.named.sql = 'SELECT feature_key, name FROM all_shop'""")
    town.load(shop(1), shop(2))
    advance(town, "n1 v2 c7 uMallory i9 t2024-01-01T00:00:00Z x1.23456 y1 Tshop=tea,name=Libel")
    lake.sync(town.home, tables="named")
    # As a killed sync leaves it.
    shutil.copy(lake.files_with("Libel")[0], lake.place / "fact_feature" / "orphan.parquet")
    advance(town, shop(1, 3))
    lake.sync(town.home)
    assert all(map(lake.files_with, ("Libel", "1.23456", "Mallory")))

    assert "next `sync --delta`" in town.pipeline.redact("node/1", version=2, actor="steward").warnings[0]
    lake.sync(town.home)
    assert not lake.files_with("Libel") and not lake.files_with("1.23456")
    town.pipeline.forget(mapper="Mallory", actor="steward")
    lake.sync(town.home)
    assert not lake.files_with("Mallory")
    lake.assert_equal(town.home)
    lake.assert_equal(town.home, ["named"])


@slow
def test_it_vacuums_and_keeps_no_small_files(shops, lake, monkeypatch):
    for version in range(2, 6):
        advance(shops, shop(1, version), shop(10 + version))
        lake.sync(shops.home)
    tables = [DeltaTable(each) for each in lake.place.iterdir()]
    assert (
        max(len(each.file_uris()) for each in tables) == 1 < len([*lake.place.glob("fact_feature/*.parquet")])
    )
    monkeypatch.setattr(delta_sync, "VACUUM_EVERY_SECONDS", 0)
    files = {*lake.place.rglob("*.parquet")}
    lake.sync(shops.home)
    assert files <= {*lake.place.rglob("*.parquet")}  # readers may still be at them
    for each in tables:
        each.alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 seconds"})
    lake.sync(shops.home)
    left = {str(each) for each in lake.place.rglob("*.parquet") if "_delta_log" not in each.parts}
    assert left == {file for each in tables for file in each.file_uris()}
    lake.assert_equal(shops.home)


@slow
def test_a_query_for_a_box_needs_only_the_files_near_it(town, lake, tiny_shards):
    town.configure(NO_PRODUCTS)
    grid = [f"n{1 + 10 * x + y} v1 x{x} y{y} Tshop=tea" for x in range(10) for y in range(10)]
    town.load(*grid, "w1 v1 Thighway=trunk Nn1,n100")
    town.pipeline.refresh()
    lake.sync(town.home)
    table = DeltaTable(lake.place / "fact_feature")
    files = {*table.file_uris()}
    near = table.file_uris(
        file_pruning_predicate="east >= 2.9 AND west <= 3.1 AND north >= 3.9 AND south <= 4.1"
    )
    assert len(near) <= 3 and len(files) > 30
    advance(town, "n35 v2 x3 y4 Tshop=coffee")
    lake.sync(town.home)
    table = DeltaTable(lake.place / "fact_feature")
    assert len(files - {*table.file_uris()}) == 1

    for file in files - {*near}:
        (lake.place / file).unlink()
    box = (pl.col("east").is_between(2.9, 180), pl.col("north").is_between(3.9, 90))
    box += (pl.col("west") <= 3.1, pl.col("south") <= 4.1)
    found = pl.scan_delta(table).filter(*box).select("osm_type", "subclass").collect()
    assert sorted(found.rows()) == [("node", "coffee"), ("way", "trunk")]


@slow
def test_products_of_any_shape_follow_and_leave(town, lake, tiny_shards):
    odd = """SELECT feature_key, name, 1::UTINYINT AS a, 2::UBIGINT AS b, sum(3) AS c, [1.5] AS d, geom,
        {'x': DATE '2024-01-02', 'y z': MAP {'k': [1::UINTEGER]}} AS e FROM all_shop GROUP BY ALL"""
    by_name = "SELECT name, count(*) AS shops FROM all_shop GROUP BY name"
    cast = "SELECT INTERVAL 1 DAY AS a, TIMESTAMP '2024-01-01 10:00' AS b, [1, 2]::INT[2] AS c, NULL AS d"

    def configure(**products):
        town.configure(
            NO_PRODUCTS + "".join(f"products.{k}.sql = {json.dumps(v)}\n" for k, v in products.items())
        )
        town.pipeline.refresh()

    town.load(*map(shop, range(1, 13)), "n20 v1 x1 y1 Tshop=tea")
    configure(odd=odd, by_name=by_name, casts=cast)
    lake.sync(town.home, tables=["odd", "by_name", "casts"], classes="shop")
    assert str(lake.read("casts").row(0)[:4]).startswith("('1 day', datetime.datetime(2024, 1, 1, 10, 0")
    advance(town, shop(3, 2), "n20 v2 dD")
    sent = lake.sync(town.home)
    assert (sent["odd"], sent["all_shop"], sent["by_name"]) == ((2, 1), (2, 1), (2, 2))
    assert sorted(lake.read("by_name").select("name", "shops").rows()) == [("v1", 11), ("v2", 1)]
    lake.assert_equal(town.home, ["odd", "by_name", "all_shop"])

    configure(by_name=by_name.replace("count(*)", "count(*)::VARCHAR"), casts=cast)
    lake.sync(town.home)
    lake.assert_equal(town.home, ["by_name"])
    lake.sync(town.home, remove=True, tables="casts")
    assert "casts" not in lake.sync(town.home)
    assert lake.read("odd").is_empty() and lake.read("casts").is_empty()


@slow
def test_mistakes_are_explained_and_change_nothing(shops, lake, tmp_path):
    def refusal(*arguments, code=2):
        return run(shops.home, "sync", *arguments, code=code).stderr

    place = ("--delta", lake.place)
    assert "Give --name" in refusal(*place)
    assert "set delta.location" in refusal("--delta", "--name", "town")
    assert "cannot name a region" in refusal(*place, "--name", "../up")
    assert "plainer name" in refusal("--delta", tmp_path / "a%20b", "--name", "town")
    assert "once for each" in refusal("postgresql://localhost/gis", *place)
    assert "belongs to the pipeline" in refusal("--delta", shops.home.cache, "--name", "town")
    assert "no table 'nope'" in refusal(*place, "--name", "town", "--table", "nope")
    assert not lake.place.exists()

    (mine := lake.place / "fact_feature" / "mine.parquet").parent.mkdir(parents=True)
    mine.write_text("precious")
    assert "is no Delta table" in refusal(*place, "--name", "town", code=3)
    mine.unlink()
    write_deltalake(mine.parent, pl.DataFrame({"mine": [1]}).to_arrow())
    assert "made by another program" in refusal(*place, "--name", "town", code=3)
    shutil.rmtree(mine.parent)

    lake.sync(shops.home)
    assert "There is no region" in refusal(*place, "--name", "other", "--remove")
    next(mine.parent.glob("*.parquet")).write_text("damaged")
    advance(shops, shop(1, 2))
    with pytest.raises(BadInput, match="missing or damaged"):
        lake.sync(shops.home)
    shutil.rmtree(mine.parent)
    lake.sync(shops.home)
    lake.assert_equal(shops.home)


@slow
def test_a_deleted_index_is_built_again(shops, lake, tiny_shards):
    lake.sync(shops.home)
    shutil.rmtree(lake.place / "_feature_cell")
    advance(shops, "n2 v2 dD")
    lake.sync(shops.home, full=True)
    assert sorted(names(lake)) == [1, 3]
