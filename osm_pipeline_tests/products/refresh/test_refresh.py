"""Scopes, watermarks and failures, on a small town."""

import json
import shutil
import subprocess
import sys

import pytest

from osm_pipeline.errors import UsageError
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.session import Session
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline.products.refresh.tile_expiry import dirty_tiles
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import open_store
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import (
    NO_TILES,
    checked,
    decoded,
    differences,
    in_order,
    in_tile_file,
    polygon,
    refreshed,
    scopes,
    tile_at,
    tiles_in,
)
from osm_pipeline_tests.town import BARE, Town, everything_in

CAFE = "n1 v{} Tamenity=cafe x{} y47.005"
PLACES = in_order(
    CAFE.format(1, 9.01),
    "n2 v1 Tshop=bakery x9.5 y47.5",
    *polygon(1, "boundary=administrative,admin_level=8,name=Town", 9, 47, 0.02),
    *polygon(2, "building=yes", 9.001, 47.001, 0.001),
    *polygon(3, "building=yes", 9.002, 47.001, 0.001),
    *polygon(4, "landuse=forest", 9.1, 47.1, 0.1),
)
PRODUCTS = ("vector_tiles", "feature_neighbours", "area_stats", "sea_polygon", "area_ranking")


@pytest.fixture
def town(town):
    def set_up():
        town.load(*PLACES)
        assert set(scopes(checked(town)).values()) == {"full"}

    town.once(__name__, set_up)
    return town


def redone(town, first, last):
    """As a backfill in Dagster does it."""
    with Session(town.home.path).open() as writer:
        return {each.product: each for each in finish(writer, redo=(first, last)).refreshed}


def logged_tiles(town):
    runs = town.rows("SELECT arg_max(tiles, refresh_id) FROM refresh_log WHERE product = 'vector_tiles'")[0][
        0
    ]
    return {(run["z"], run["x"], y) for run in runs for y in range(run["first_y"], run["last_y"] + 1)}


def test_a_delete_only_diff_removes_emptied_tiles_and_rows(town):
    assert tile_at(9.5, 47.5) in tiles_in(town.home)
    town.apply("n2 v2 dD", "w3 v2 dD")
    assert list(scopes(checked(town)).values()) == ["partial", "partial", "partial", "skip", "full"]
    assert tile_at(9.5, 47.5) not in tiles_in(town.home)
    assert town.rows("FROM feature_neighbours") == [(22, [])]
    assert town.rows("FROM area_stats WHERE class_key = 'shop'") == []


@pytest.mark.parametrize("granularity", ["feature", "change_set"])
def test_a_feature_moved_far_dirties_both_ends_at_its_own_zooms(town, granularity):
    town.configure(f'[history]\ngranularity = "{granularity}"')
    town.apply(CAFE.format(2, -70.01))
    results = checked(town)
    assert logged_tiles(town) == {tile_at(9.01, 47.005), tile_at(-70.01, 47.005)}
    assert (results["vector_tiles"].size, results["area_stats"].size) == (2, 2)
    assert results["feature_neighbours"].scope == "skip"


def test_a_tag_change_reaches_the_inside_of_a_large_polygon(town):
    town.apply("w4 v2 Tlanduse=meadow Nn40,n41,n42,n43,n40")
    assert list(scopes(checked(town)).values()) == ["partial", *["skip"] * 4]
    (feature,) = decoded(tiles_in(town.home)[tile_at(9.15, 47.15)])["landuse"]
    assert feature["properties"]["subclass"] == "meadow"


def test_a_tag_that_nothing_reads_is_skipped_but_moves_the_watermarks(town):
    town.apply("w4 v2 Tlanduse=forest,leaf_type=mixed Nn40,n41,n42,n43,n40")
    assert set(scopes(checked(town)).values()) == {"skip"}
    assert read_state(town.home).watermarks == dict.fromkeys(PRODUCTS, 2)


def test_a_moved_boundary_regroups_features_that_the_diff_never_mentions(town):
    town.apply("n11 v2 x9.005 y47", "n12 v2 x9.005 y47.02")
    assert checked(town)["area_stats"].scope == "partial"
    assert town.rows("SELECT area_key FROM area_stats WHERE class_key = 'amenity'") == [(None,)]


def test_a_lagging_product_catches_up_in_one_pass(town):
    for version, lon in enumerate([10.01, 11.01, 12.01], start=2):
        town.apply(CAFE.format(version, lon))
    assert list(refreshed(town, product=["area_ranking"])) == ["area_stats", "area_ranking"]
    assert set(town.pipeline.reconcile(deep=True, **BARE).unchecked_products) == {
        "vector_tiles",
        "feature_neighbours",
        "sea_polygon",
    }
    assert differences(town) == {}
    checked(town)
    assert town.rows(
        """SELECT product, first_change_set_id, change_set_id, scope FROM refresh_log
           WHERE change_set_id = 4 AND product NOT LIKE 'area%' ORDER BY product"""
    ) == [
        ("feature_neighbours", 2, 4, "skip"),
        ("sea_polygon", 2, 4, "skip"),
        ("vector_tiles", 2, 4, "partial"),
    ]


def test_refreshing_current_products_writes_nothing(town):
    before = everything_in(town.home), town.home.tiles_file.read_bytes()
    assert {result.why for result in refreshed(town).values()} == {"it is up to date"}
    assert (everything_in(town.home), town.home.tiles_file.read_bytes()) == before


def test_a_dry_run_plans_what_is_later_done_and_writes_nothing(town):
    lines = [CAFE.format(2, 9.3), "n22 v2 x9.0015 y47.002"]
    before = everything_in(town.home)
    foreseen = json.loads(run(town.home, "impact", town.file(".osc", *lines), "--json").stdout)
    assert everything_in(town.home) == before
    town.apply(*lines)
    assert json.loads(run(town.home, "impact", "--json").stdout)["products"] == foreseen["products"]
    done = checked(town)
    for step in foreseen["products"][:3]:
        result = done[step["product"]]
        assert (step["scope"], step["why"], step["size"]) == ("partial", result.why, result.size)


def test_the_expiry_list_of_an_old_change_set_comes_from_a_read_only_copy(town):
    before = tiles_in(town.home)
    town.apply("n42 v2 x9.25 y47.25")
    checked(town)
    after, logged = tiles_in(town.home), logged_tiles(town)
    town.apply("w4 v2 dD", "n2 v2 dD")
    with Database.open(town.home.store_file, read_only=True) as db:
        listed = list(dirty_tiles(db, town.home, 2, 2))
        assert {z for z, _, _ in dirty_tiles(db, town.home, 2, 2, zooms=[3, 9, 16])} == {9, 16}
    assert sorted(listed) == sorted(logged)
    assert logged >= {tile for tile in before | after if before.get(tile) != after.get(tile)} != set()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE change_set SET reconstructed = true WHERE change_set_id = 2",
        "DELETE FROM change_set WHERE change_set_id = 2",
        "DELETE FROM feature_change WHERE change_set_id = 2",
    ],
)
def test_an_unknown_old_geometry_means_a_full_rebuild(town, damage):
    town.apply("n2 v2 Tshop=bakery x9.4 y47.4")
    town.rows(damage)
    results = checked(town).values()
    assert {(result.scope, result.why.partition(":")[0]) for result in results} == {
        ("full", "the old geometry is unknown")
    }
    with open_store(town.home) as store:
        assert tile_at(9.4, 47.4) in set(dirty_tiles(store, town.home, 2, 2))


def test_a_partial_that_would_cost_more_gives_way(town):
    town.configure("[refresh]\npartial_up_to = 1\nfull_above_share = 0")
    town.apply("n20 v2 x9.0005 y47.001")
    results = checked(town)
    assert results["feature_neighbours"].why == "a partial would cost more: the changes reach 2 features"
    assert results["area_stats"].scope == "partial"


def test_a_changed_setting_or_a_lost_table_rebuilds_that_product_alone(town):
    town.configure("[tiles]\nbuffer = 8")
    town.rows("DROP TABLE feature_neighbours")
    assert [result.why for result in checked(town).values()] == [
        *("its definition changed", "its table is missing", *["it is up to date"] * 3)
    ]


def test_a_changed_minimum_zoom_rebuilds_the_tiles(town):
    town.rows("UPDATE dim_class SET min_zoom = 12, min_zoom_by_subclass = NULL WHERE class_key = 'shop'")
    assert checked(town)["vector_tiles"].why == "its definition changed"
    assert tile_at(9.5, 47.5, 12) in tiles_in(town.home)


def test_hand_edits_are_found_and_a_full_refresh_mends_them(town):
    town.rows("UPDATE area_stats SET features = 9 WHERE class_key = 'shop'")
    in_tile_file(town.home, "UPDATE tiles SET tile_row = 0 WHERE zoom_level = 4")
    in_tile_file(town.home, "UPDATE tiles SET tile_data = 'x' WHERE zoom_level = 5")
    found = differences(town)
    assert {name: each.count for name, each in found.items()} == {
        "vector_tiles": 3,
        "area_stats": 1,
        "area_ranking": 1,
    }
    assert "missing tiles: 1, such as 4/8/5" in found["vector_tiles"].detail
    assert "area_ranking" in checked(town, product=["vector_tiles", "area_stats"], full=True)


def test_a_redo_builds_an_old_scope_from_current_data(town):
    town.apply(CAFE.format(2, 9.011))
    town.apply("n3 v1 Tshop=books x9.012 y47.005")
    checked(town)
    _, x, y = tile_at(9.011, 47.005)
    in_tile_file(town.home, "DELETE FROM tiles WHERE tile_column = ? AND tile_row = ?", x, 2**14 - 1 - y)
    town.apply("n3 v2 Tshop=books,name=B x9.012 y47.005")
    results = redone(town, 2, 2)
    assert (results["vector_tiles"].scope, results["vector_tiles"].size) == ("partial", 1)
    assert differences(town) == {}
    town.rows("DELETE FROM area_stats WHERE class_key = 'shop' AND area_key IS NOT NULL")
    assert redone(town, 3, 3)["area_stats"].why.endswith("(redone)")
    assert differences(town) == {}


def test_a_request_for_what_does_not_exist_is_refused(town):
    with pytest.raises(UsageError):
        refreshed(town, product="tiles")
    with pytest.raises(UsageError):
        redone(town, 1, 2)


def test_switching_products_off_removes_their_rows(town):
    town.configure(NO_TILES + "[statistics]\nranking = false")
    checked(town)
    assert read_state(town.home).watermarks.keys() == {"feature_neighbours", "area_stats"}
    assert town.rows("FROM area_ranking") == []
    assert town.rows("SELECT downstream, rule, radius_m, classes FROM derivation_edge") == [
        ("feature_neighbours", "halo", 0, ["building"]),
        ("area_stats", "keyed", None, None),
    ]
    town.configure("")
    assert checked(town)["area_ranking"].scope == "full"


def test_declared_columns_are_the_tables_columns(town):
    for product in graph_of(town.home).products[1:]:
        described = [row[:2] for row in town.rows(f"DESCRIBE {product.name}")]
        assert described == [(column.name, column.type) for column in product.columns]


@pytest.mark.parametrize("fault", ["garbage", "truncated", "bad tile", "foreign", "ahead", "diverged"])
def test_a_tile_file_that_cannot_be_trusted_is_rebuilt(town, tmp_path_factory, fault):
    path = town.home.tiles_file
    if fault == "garbage":
        path.write_bytes(b"not a database" * 100)
    elif fault == "truncated":
        path.write_bytes(path.read_bytes()[:8192])
    elif fault == "bad tile":
        in_tile_file(town.home, "UPDATE tiles SET tile_data = x'00'")
    elif fault == "foreign":
        other = Town(tmp_path_factory.mktemp("other"))
        other.load("n9 v1 Tshop=books x1 y1")
        refreshed(other)
        shutil.copy(other.home.tiles_file, path)
    else:
        backup = town.home.store_file.read_bytes()
        town.correct(CAFE.format(1, 20))
        refreshed(town)
        town.home.store_file.write_bytes(backup)
    if fault in ("bad tile", "diverged"):
        town.apply(CAFE.format(2, 9.3))
    assert checked(town)["vector_tiles"].scope == "full"


DIES = """
import os, sys
from osm_pipeline import Pipeline

def die_on_reaching(frame, event, argument):
    if event == "call" and frame.f_code.co_name == sys.argv[2]:
        os._exit(9)

sys.setprofile(die_on_reaching)
Pipeline(sys.argv[1]).refresh(product=sys.argv[3:])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "product", "scope_afterwards"),
    [
        ("describe", "vector_tiles", "partial"),  # tiles written, not committed
        ("mark_current", "vector_tiles", "skip"),  # tiles committed, the store not told
        ("log_refreshes", "area_stats", "partial"),  # rows and watermark written, not committed
    ],
)
def test_a_crash_between_the_stores_commit_and_a_products_loses_nothing(
    town, moment, product, scope_afterwards
):
    before = tiles_in(town.home), town.rows("FROM area_stats ORDER BY ALL")
    town.apply(CAFE.format(2, 9.3))
    assert subprocess.call([sys.executable, "-c", DIES, town.home.path, moment, product]) == 9
    if scope_afterwards == "partial":
        assert (tiles_in(town.home), town.rows("FROM area_stats ORDER BY ALL")) == before
    assert checked(town)[product].scope == scope_afterwards
    assert read_state(town.home).watermarks == dict.fromkeys(PRODUCTS, 2)
