"""The asset `postgis_tables`."""

import dagster as dg

from osm_pipeline import build_definitions
from osm_pipeline.orchestration.headless import headless
from osm_pipeline.orchestration.names import INCIDENT_TAG
from osm_pipeline_tests.export.postgis.conftest import MARKS, NO_PRODUCTS, advance, shop

pytestmark = MARKS

ASSET = dg.AssetKey("postgis_tables")


def test_it_follows_each_publish_and_its_failure_holds_up_nothing(shops, postgis):
    assert ASSET not in build_definitions(shops.home.path).resolve_all_asset_keys()
    url = postgis.url.replace("@", ":hush@")
    settings = f"{NO_PRODUCTS}[postgis]\nurl = '{url}'\nschema = '{postgis.schema}'\nclasses = ['shop']\n"
    shops.configure(settings)
    named = build_definitions(shops.home.path, "town").resolve_assets_def(ASSET.with_prefix("town"))
    assert named.dependency_keys == {dg.AssetKey(["town", "published_store"])}
    postgis.sql(f"CREATE SCHEMA {postgis.schema}; CREATE TABLE {postgis.schema}.all_shop ()")
    with headless(shops.home) as dagster:
        assert dagster.requests("postgis_sensor") == ([], "No published copy yet.")
        dagster.tick("product_sensor")
        (failed,) = dagster.tick("postgis_sensor")
        assert not failed.success
        assert dagster.instance.get_run_by_id(failed.run_id).tags[INCIDENT_TAG].startswith("postgis/")
        assert "Backing off" in dagster.requests("postgis_sensor")[1]

        shops.announce(shop(1, 2))
        assert [each.success for each in dagster.tick("replication_sensor")] == [True]
        postgis.sql("DROP TABLE all_shop")
        shops.configure(f"{settings}[sensor]\nbackoff_seconds = 0")
        assert [each.success for each in dagster.tick("postgis_sensor")] == [True]
        assert dagster.requests("postgis_sensor") == ([], "Up to date.")

        advance(shops, shop(2, 2))
        assert len([*dagster.run_until_idle()]) == 2
        shown = dagster.instance.get_latest_materialization_event(ASSET).asset_materialization.metadata
        assert (shown["sequence"].value, shown["rows_sent"].value) == (2, 1)
    postgis.assert_equal(shops.home)
    written = [file for file in shops.home.path.rglob("*") if file.is_file() and b"hush" in file.read_bytes()]
    assert written == [shops.home.settings_file]
