from pathlib import Path

import dagster as dg
import pytest
import yaml

from osm_pipeline import PipelineError
from osm_pipeline.errors import BadInput
from osm_pipeline.orchestration import column_schemas, instance
from osm_pipeline.orchestration.build import build_definitions
from osm_pipeline.service import supervisor

CHECKOUT = Path(__file__).parents[2]


def test_the_asset_graph_is_pinned(town):
    graph = build_definitions(town.home.path).resolve_asset_graph()
    assets = {
        node.key.to_user_string(): (
            node.group_name,
            sorted(key.to_user_string() for key in node.parent_keys),
            sorted(key.name for key in node.check_keys),
        )
        for node in graph.asset_nodes
    }
    assert assets == {
        "osm_diff": ("feed", [], []),
        "fact_feature": (
            "store",
            ["osm_diff"],
            ["guards_quiet", "region_complete", "replication_lag", "unbuildable_features"],
        ),
        "change_set_lineage": ("store", ["osm_diff"], ["interval_continuity", "sequence_agreement"]),
        "vector_tiles": ("products", ["fact_feature"], ["product_lag"]),
        "feature_neighbours": ("products", ["fact_feature"], ["product_lag"]),
        "sea_polygon": ("products", ["fact_feature"], ["product_lag"]),
        "area_stats": ("products", ["fact_feature"], ["product_lag"]),
        "area_ranking": ("products", ["area_stats", "fact_feature"], ["product_lag"]),
        "published_store": (
            "readers",
            [
                "area_ranking",
                "area_stats",
                "change_set_lineage",
                "fact_feature",
                "feature_neighbours",
                "sea_polygon",
                "vector_tiles",
            ],
            [],
        ),
        "reconciliation_report": ("audit", ["change_set_lineage", "fact_feature"], ["no_discrepancies"]),
    }
    for node in graph.asset_nodes:
        assert node.description
        if node.key.path[-1] not in ("reconciliation_report", "published_store"):
            assert node.partitions_def.name == "osm_sequence"
            assert node.backfill_policy == dg.BackfillPolicy.single_run()
    assert graph.get(dg.AssetKey("fact_feature")).freshness_policy
    assert not town.home.path.exists()


def test_jobs_sensors_and_schedules_are_pinned(town):
    definitions = build_definitions(town.home.path)
    dg.Definitions.validate_loadable(definitions)
    assert {job.name.removesuffix("_job") for job in definitions.jobs} == {
        *("replication", "refresh", "load", "reconciliation", "repair", "mend"),
        *("hold", "preview", "release", "housekeeping", "backup"),
        *("revert", "edit", "withdraw", "quarantine", "accept", "reject", "findings", "dismiss"),
    }
    assert {
        each.name: each.default_status.name for each in (*definitions.sensors, *definitions.schedules)
    } == {
        "replication_sensor": "RUNNING",
        "product_sensor": "RUNNING",
        "changeset_sensor": "RUNNING",
        "mend_sensor": "RUNNING",
        "run_failure_alert_sensor": "RUNNING",
        "check_alert_sensor": "RUNNING",
        "reconciliation_schedule": "RUNNING",
        "housekeeping_schedule": "RUNNING",
        "backup_schedule": "STOPPED",
    }


def test_a_users_product_is_an_asset_that_shows_its_rule_or_asks_for_one(town):
    town.configure("""
        products.shops = {sql = "SELECT area_key, count(*) AS n FROM fact_feature GROUP BY ALL"}
        products.busiest = {sql = "FROM shops", description = "<b>The</b> busiest"}
        edges = [{downstream = "shops", rule = "keyed", keys = ["area_key"]},
                 {downstream = "busiest", upstream = "shops"}]
    """)
    graph = build_definitions(town.home.path).resolve_asset_graph()
    shops, busiest = (graph.get(dg.AssetKey(name)) for name in ("shops", "busiest"))
    assert shops.metadata["rule"] == "keyed"
    assert "the groups by area_key" in shops.description
    assert busiest.parent_keys == {shops.key}
    assert "has no rule" in busiest.metadata["warning"]
    assert "<b>" not in busiest.description


def test_a_bad_cron_names_its_setting(town):
    town.configure('backup.cron = "nightly"')
    with pytest.raises(BadInput, match=r"backup\.cron: 'nightly'"):
        build_definitions(town.home.path)


def test_the_column_schemas_are_the_stores(town):
    town.load("n1 v1 x1 y1")

    def declared(schema):
        return [(column.name, column.type) for column in schema]

    def actual(table):
        return [row[:2] for row in town.rows(f"DESCRIBE {table}")]

    assert declared(column_schemas.FEATURE_COLUMNS) == actual("fact_feature")
    assert set(declared(column_schemas.CHANGE_SET_COLUMNS)) <= set(actual("change_set"))
    assert set(declared(column_schemas.RECONCILIATION_COLUMNS)) <= set(actual("reconciliation"))


def test_the_checkout_and_a_home_configure_dagster_alike(town):
    ours = yaml.safe_load((instance.dagster_home(town.home) / "dagster.yaml").read_text())
    checkouts = yaml.safe_load((CHECKOUT / "dagster.yaml").read_text())
    assert checkouts == {**ours, "storage": {"sqlite": {"base_dir": "var/dagster"}}}
    assert ours["telemetry"] == {"enabled": False}
    (location,) = yaml.safe_load((CHECKOUT / "workspace.yaml").read_text())["load_from"]
    assert location["python_module"] == {
        "module_name": "osm_pipeline.definitions",
        "location_name": supervisor.LOCATION,
    }


def test_an_edited_instance_file_is_kept(town):
    file = instance.dagster_home(town.home) / "dagster.yaml"
    file.write_text("# mine")
    instance.dagster_home(town.home)
    assert file.read_text() == "# mine"


def test_a_product_cannot_take_an_assets_name(town):
    town.configure('products.published_store.sql = "SELECT 1"')
    with pytest.raises(PipelineError, match="that name is taken"):
        build_definitions(town.home.path)
