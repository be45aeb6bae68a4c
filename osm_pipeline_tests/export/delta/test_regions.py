"""Several regions in one table, against a model of the rule that chooses among their rows."""

import os
import random
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, OutOfStep
from osm_pipeline.export.delta.table import ShardedTable
from osm_pipeline_tests.export.postgis.conftest import NO_PRODUCTS, advance, shop
from osm_pipeline_tests.town import announce

pytestmark = pytest.mark.slow

# Two overlap, and one is far away.
BOXES = {"a": (0, 2), "b": (1, 3), "far": (100, 102)}
EXTENT = ["n901 v1 x-1 y-1", "n902 v1 x103 y2", "n903 v1 x1.9 y0.9", "n904 v1 x101 y0.9"]


def regions(town, *lines, boxes=BOXES, settings=""):
    announce(town.feed, 0, [])
    extract, homes = town.extract(*lines, *EXTENT), {}
    for name, (west, east) in boxes.items():
        (home := Home(town.folder / name)).path.mkdir()
        home.settings_file.write_text(NO_PRODUCTS + settings)
        Pipeline(home.path).load(extract, feed=town.feed, region=f"{west},0,{east},1")
        homes[name] = home
    return homes


def die():
    raise KeyboardInterrupt


@contextmanager
def before_commit(table, action, number=1):
    """Runs `action` once, just before that commit to the table."""
    commit, seen = ShardedTable.commit, []

    def interrupted(self, marks):
        if self.name == table and len(seen) < number and (seen.append(1) or len(seen) == number):
            action()
        commit(self, marks)

    with patch.object(ShardedTable, "commit", interrupted):
        yield
    assert len(seen) == number


def test_each_feature_is_there_once_whichever_region_is_ahead(town, lake, tiny_shards):
    chance, world, pasts = random.Random(int(os.environ.get("SEED", 1))), {}, []

    def edit(number):
        version = world.get(number, (0,))[0] + 1
        lon = chance.choice([0.5, 1.2, 1.7, 2.5, 50, 101, *[None] * (version > 1)])
        world[number] = version, lon
        return f"n{number} v{version} " + ("dD" if lon is None else f"x{lon} y0.{number:02d} Tshop=tea")

    homes, at = regions(town, *map(edit, range(1, 16))), {}
    pasts.append({**world})
    for _ in range(8):
        town.announce(*map(edit, sorted(chance.sample(range(1, 21), 7))))
        pasts.append({**world})
        for name in chance.sample([*homes], 2):
            Pipeline(homes[name].path).update()
            full = chance.random() < 0.15
            sent = lake.sync(homes[name], name, full=full)["fact_feature"]
            assert full or name not in at or isinstance(sent, tuple)
            at[name], expected = town.sequence, {}
            for region, sequence in sorted(at.items()):
                for number, (version, lon) in pasts[sequence].items():
                    if lon and BOXES[region][0] < lon < BOXES[region][1]:
                        best, where = expected.get(number, ((0, 0), []))
                        expected[number] = max(best, (version, lon)), [*where, region]
            found = lake.read().select("osm_id", "osm_version", "west", "regions").rows()
            assert sorted(found) == sorted((key, *best, where) for key, (best, where) in expected.items())
    assert dict(lake.read("region").select("region", "sequence").rows()) == at


def test_the_whole_row_wins_and_then_the_newer_and_then_the_corrected(town, lake):
    def road():
        return lake.read().filter(osm_type="way").select("region", "east", "problem").row(0)

    def update(*names):
        for name in names:
            Pipeline(homes[name].path).update()
            lake.sync(homes[name], name)

    nodes = ["n1 v1 x1.4 y0.5", "n2 v1 x1.6 y0.5", "n3 v1 x2.8 y0.5 Tshop=tea"]
    homes = regions(town, *nodes, "w1 v1 Thighway=path Nn1,n2", boxes={"a": (0, 2), "b": (1, 3)})
    update("a", "b")
    town.announce("n2 v2 x1.7 y0.5")  # the way keeps its version
    update("b")
    assert road() == ("b", 1.7, None)
    update("a")
    assert road() == ("a", 1.7, None)
    Pipeline(homes["b"].path).apply(
        town.file(".osc", "n2 v2 x1.65 y0.5"), reason="correction", actor="steward"
    )
    update("b")
    assert road() == ("b", 1.65, None)
    town.announce("n1 v2 x1.3 y0.5")
    update("b", "a")
    assert road() == ("b", 1.65, None)

    town.announce("w1 v2 Thighway=path Nn1,n2,n3")  # `a` has never seen that node
    update("a")
    assert road() == ("b", 1.65, None)
    update("b")
    assert road() == ("b", 2.8, None)
    lake.sync(homes["b"], "b", remove=True)
    assert road() == ("a", 1.7, "unknown_parts") and len(lake.read()) == 1
    assert {*lake.read("region")["region"], *lake.read("feature_change")["region"]} == {"a"}


@pytest.mark.parametrize("table", ["_feature_cell", "fact_feature", "change_set"])
def test_regions_that_write_at_once_both_get_in(town, lake, tiny_shards, table):
    """Both bring node 1, in places far apart, and neither finds it there at first."""
    homes = regions(
        town,
        *(f"n{n} v1 x0.5 y0.{n:02d} Tshop=tea" for n in range(1, 12)),
        boxes={"a": (0, 2), "far": (100, 102)},
    )
    town.announce("n1 v2 x101 y0.5 Tshop=tea")
    Pipeline(homes["far"].path).update()
    with before_commit(table, lambda: lake.sync(homes["far"], "far")):
        lake.sync(homes["a"], "a")
    found = lake.read().sort("osm_id").select("osm_id", "region", "regions").rows()
    assert found == [(1, "far", ["a", "far"]), *((n, "a", ["a"]) for n in range(2, 12))]
    for name, home in homes.items():
        lake.assert_equal(home, ["change_set", "feature_change"], name)


def test_a_copy_in_steps_says_so_and_is_finished_by_the_next_sync(town, lake, tiny_shards):
    homes = regions(
        town, *(f"n{n} v1 x0.5 y0.{n:02d} Tshop=tea" for n in range(1, 12)), boxes={"a": (0, 2), "b": (1, 3)}
    )
    with (
        pytest.raises(KeyboardInterrupt),
        before_commit("fact_feature", die, 4),
        before_commit("fact_feature", lambda: lake.sync(homes["b"], "b")),
    ):
        lake.sync(homes["a"], "a")
    assert len(lake.read()) == 4 and lake.read("region", "a")["change_set_id"].to_list() == [None]
    town.announce(*(f"n{n} v2 dD" for n in range(1, 11)))
    Pipeline(homes["a"].path).update()
    assert "cut short" in lake.sync(homes["a"], "a")["fact_feature"]
    assert lake.read()["osm_id"].to_list() == [11]


@pytest.mark.parametrize("table", ["fact_feature", "feature_change", "region"])
def test_a_sync_that_stalls_while_its_region_moves_writes_nothing_more(shops, lake, tmp_path, table):
    lake.sync(shops.home)
    shops.pipeline.backup(tmp_path / "backup")
    Pipeline((moved := Home(tmp_path / "moved")).path).restore(tmp_path / "backup")
    advance(shops, shop(4))
    with pytest.raises(OutOfStep, match="taken over"), before_commit(table, lambda: lake.sync(moved)):
        lake.sync(shops.home)
    lake.assert_equal(moved)
    assert lake.read("region")["sequence"].to_list() == [0]


def test_a_removal_spoils_no_sync_of_another_region(town, lake):
    homes = regions(town, shop(1), boxes={"a": (0, 2), "b": (1, 3)})
    town.announce("n1 v2 x1.5 y0.5 Tshop=tea")
    for home in homes.values():
        Pipeline(home.path).update()
    Pipeline(homes["a"].path).redact("node/1", version=1, actor="steward")
    with patch("osm_pipeline.export.delta.sync._Region._clean"):
        lake.sync(homes["a"], "a")
    with before_commit("fact_feature", lambda: lake.sync(homes["a"], "a")):  # it only purges
        lake.sync(homes["b"], "b")
    assert lake.read()["regions"].to_list() == [["a", "b"]]


def test_regions_may_differ_in_a_products_columns_but_not_in_their_types(town, lake):
    def sync(name, columns):
        homes[name].settings_file.write_text(f'{NO_PRODUCTS}products.own.sql = "SELECT {columns}"')
        Pipeline(homes[name].path).refresh()
        lake.sync(homes[name], name, tables="own")

    homes = regions(town, shop(1), boxes={"a": (0, 2), "b": (1, 3)})
    sync("a", "1 AS x")
    sync("b", "2 AS x, 3 AS y")
    assert sorted(lake.read("own").select("region", "x", "y").rows()) == [("a", 1, None), ("b", 2, 3)]
    for odd in (
        "'one' AS x",
        "1 AS X",
        "1 AS region",
        "340282366920938463463374607431768211455::UHUGEINT AS z",
    ):
        town.announce()
        Pipeline(homes["a"].path).update()
        with pytest.raises(BadInput, match=r"\bown\b.* The other tables were synced"):
            sync("a", odd)
        assert lake.read("own")["region"].to_list() == ["b"]
        assert lake.read("region", "a")["sequence"].to_list() == [town.sequence]
    sync("a", "1 AS x")
    lake.sync(homes["b"], "a", remove=True, tables="own", full=True)  # as if `a` were lost
    assert lake.read("own")["region"].to_list() == ["b"]
    lake.assert_equal(homes["a"], ["change_set"], "a")


def test_a_product_without_rows_keeps_its_columns(town, lake):
    homes = regions(town, shop(1), boxes={"a": (0, 2), "b": (1, 3)})
    for name, columns in {"a": "feature_key, name", "b": "feature_key"}.items():
        sql = f"SELECT {columns} FROM all_shop WHERE name = 'v2'"
        homes[name].settings_file.write_text(f'{NO_PRODUCTS}products.own.sql = "{sql}"')
        Pipeline(homes[name].path).refresh()
        lake.sync(homes[name], name, tables="own")
    town.announce(shop(1, 2))
    Pipeline(homes["a"].path).update()
    lake.sync(homes["a"], "a")
    assert lake.read("own")["name"].to_list() == ["v2"]


def test_the_home_that_was_restored_last_is_the_writer(shops, lake, tmp_path):
    lake.sync(shops.home)
    shops.pipeline.backup(tmp_path / "backup")
    first, second = Home(tmp_path / "first"), Home(tmp_path / "second")
    for home in first, second:
        Pipeline(home.path).restore(tmp_path / "backup")
    lake.sync(second)
    lake.place = lake.place.rename(tmp_path / "renamed")
    for home in first, shops.home:
        with pytest.raises(OutOfStep, match="taken over"):
            lake.sync(home)
    assert lake.sync(second)["fact_feature"] == (0, 0)


def test_a_product_is_not_forgotten_by_a_first_sync_that_is_cut_short(shops, lake):
    with pytest.raises(KeyboardInterrupt), before_commit("all_shop", die):
        lake.sync(shops.home, classes="shop", tables="class_shop")
    assert {"all_shop", "class_shop"} <= {*lake.sync(shops.home)}
