"""The tables of features and classes follow whatever happens to the store."""

import pytest

from osm_pipeline import Pipeline, PipelineError
from osm_pipeline.config.home import Home
from osm_pipeline_tests.export.postgis.conftest import MARKS, NO_PRODUCTS, advance, sent, shop

pytestmark = MARKS

MAPPING = """
[[class]]
name = "{name}"
match = {{ shop = "*" }}
columns = {{ {columns} }}
[[class]]
name = "amenity"
match = {{ amenity = "*" }}
"""


def reclassify(town, columns, name="shop"):
    town.configure(f"mapping = 'own.toml'\n{NO_PRODUCTS}")
    (town.home.path / "own.toml").write_text(MAPPING.format(name=name, columns=columns))
    town.pipeline.reclassify()


def test_only_changes_are_sent_after_the_first_copy(shops, postgis):
    assert sent(postgis.sync(shops.home)) == {"fact_feature": "the table is new"}
    assert sent(postgis.sync(shops.home, classes="shop"))["fact_feature"] == (0, 0)
    untouched = "SELECT xmin::text FROM fact_feature WHERE osm_id = 3"
    before = postgis.sql(untouched)
    odd = "note=a%9%b%a%c%d%%5c%N%22%%27%%1f600%,%5c%=%5c%."
    advance(shops, "n1 v2 x1 y1 Tamenity=bench", "n2 v2 dD", shop(4, tags=f"amenity=cafe,{odd}"), shop(5))
    advance(shops, "n5 v2 dD")
    assert sent(postgis.sync(shops.home)) == {"all_shop": (2, 1), "fact_feature": (2, 2)}
    assert postgis.sql(untouched) == before
    assert postgis.sql("SELECT DISTINCT change_set_id, sequence FROM osm_pipeline_sync") == [(3, 2)]
    spatial = f"SELECT tablename FROM pg_indexes WHERE schemaname = '{postgis.schema}' AND indexdef ~ 'gist'"
    assert sorted(postgis.sql(spatial)) == [("all_shop",), ("fact_feature",)]
    assert postgis.sql("SELECT DISTINCT ST_SRID(geom) FROM all_shop") == [(4326,)]


def test_every_kind_of_change_set_is_sent_as_changes(shops, postgis):
    shops.configure(NO_PRODUCTS)
    pipeline, steward = Pipeline(shops.home.path), {"actor": "steward"}

    def synced():
        return sent(postgis.sync(shops.home))["fact_feature"]

    synced()
    advance(shops, shop(1, 2), shop(2, 2).replace(" x", " c7 i1 uvandal x"))
    pipeline.revert(sequence=1, feature="node/2", **steward)
    assert synced() == (2, 2)
    advance(shops, shop(1, 3))
    pipeline.redact("node/1", version=2, **steward)
    pipeline.forget(mapper="vandal", **steward)
    assert synced() == (1, 1)
    shops.configure(f"{NO_PRODUCTS}history.keep_days = 0")
    advance(shops, shop(1, 4))
    advance(shops, shop(1, 5))
    assert shops.rows("SELECT DISTINCT content FROM feature_history WHERE closed_by > 6") == [("pruned",)]
    assert synced() == (1, 1)
    pipeline.load(shops.extract(shop(1, 5), shop(2, 2), shop(6)), feed=shops.feed)
    assert synced() == (1, 1)


def test_a_hand_edit_of_the_store_and_its_repair_both_arrive(shops, postgis):
    pipeline = Pipeline(shops.home.path)
    postgis.sync(shops.home)
    shops.rows("DELETE FROM fact_feature WHERE osm_id = 1")
    advance(shops, shop(2, 2))
    assert "do not add up" in sent(postgis.sync(shops.home))["fact_feature"]
    pipeline.reconcile(repair=True, actor="steward")
    assert sent(postgis.sync(shops.home))["fact_feature"] == (0, 1)
    shops.apply(shop(3, 2))
    shops.rows("DELETE FROM feature_change WHERE change_set_id = (SELECT max(change_set_id) FROM change_set)")
    pipeline.refresh()
    assert "incomplete" in sent(postgis.sync(shops.home))["fact_feature"]


@pytest.mark.parametrize("later_diffs", [0, 1, 2])
def test_a_restored_store_is_copied_again_however_far_it_has_come(shops, postgis, later_diffs):
    pipeline = Pipeline(shops.home.path)
    backup = pipeline.backup(shops.folder / "backup").path
    pipeline.edit("node/1", set={"name": "lost"}, actor="steward")
    postgis.sync(shops.home)
    pipeline.restore(backup, force=True)
    for version in range(later_diffs):
        advance(shops, shop(2, version + 2))
    assert "restored" in sent(postgis.sync(shops.home))["fact_feature"]


def test_another_store_is_refused_until_a_full_sync(shops, postgis):
    postgis.sync(shops.home)
    other = Home(shops.folder / "other")
    Pipeline(other.path).load(shops.extract(shop(7)), feed=shops.feed, no_refresh=True)
    with pytest.raises(PipelineError, match="another store") as refused:
        postgis.sync(other, classes="shop")
    assert refused.value.exit_code == 4
    postgis.assert_equal(shops.home)
    assert postgis.sync(other, full=True)["fact_feature"].rows == 1


def test_a_new_mapping_reaches_typed_columns_and_keeps_what_the_user_added(shops, postgis):
    advance(shops, shop(1, 2, "a=12,b=5%20%ft"))
    odd = '"Größe %s $1 \\"x\\"; --"'
    reclassify(shops, f'{odd} = {{ tag = "a", type = "metres" }}')
    postgis.sync(shops.home, classes=["shop", "amenity"])
    postgis.sql("CREATE VIEW mine AS SELECT name FROM all_shop; ALTER TABLE all_shop ADD own integer")
    reclassify(shops, f'{odd} = {{ tag = "b", type = "metres" }}')
    assert sent(postgis.sync(shops.home)) == {
        "all_amenity": (0, 0),
        "all_shop": "the mapping of its class has changed",
    }
    advance(shops, shop(2, 2, "b=3'4%22%"))
    assert sent(postgis.sync(shops.home))["all_shop"] == (1, 1)
    reclassify(shops, 'a = "integer"')
    assert sent(postgis.sync(shops.home))["all_shop"] == "its columns have changed"
    assert postgis.sql("SELECT max(a), count(own), (SELECT count(*) FROM mine) FROM all_shop") == [(12, 0, 3)]

    reclassify(shops, f'{"é" * 32!r} = "text"', name="store")
    with pytest.raises(PipelineError, match=r"mine depends[\s\S]*Drop what depends"):
        postgis.sync(shops.home)
    postgis.sql("DROP VIEW mine")
    with pytest.raises(PipelineError, match="1 to 63 bytes"):
        postgis.sync(shops.home, classes="store")
    (warning,) = Pipeline(shops.home.path).sync(postgis.url, schema=postgis.schema).warnings
    assert "all_shop was dropped" in warning
    assert postgis.sql("SELECT to_regclass('all_shop'), to_regclass('all_store')") == [(None, None)]
