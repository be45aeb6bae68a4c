from urllib.parse import urlsplit

import dagster as dg
import pytest
import requests
from playwright.sync_api import expect

from osm_pipeline import Pipeline
from osm_pipeline.service.demo import SETTINGS
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.browser import browser_page
from osm_pipeline_tests.service.running import running

pytestmark = pytest.mark.slow

GRAPH = "/asset-groups?expanded=" + ",".join(
    f"global@global:{group}" for group in ("feed", "store", "products", "readers", "audit")
)


def test_a_steward_launches_a_backfill_and_reads_scope_and_reason(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "osm_pipeline.toml").write_text(
        SETTINGS.read_text().replace("[sensor]", "[sensor]\ncatch_up_after = 1")
    )
    with running(home, "demo") as service:
        service.wait_for(lambda: service.has_settled_at(14))
        with browser_page(2100, 2800) as page:  # Dagster draws only the assets that are in view
            hosts = set()
            page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))

            def fact(name):
                row = page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
                row.first.wait_for()
                return row.first

            page.goto(service.url + GRAPH)
            for asset in (
                "osm_diff",
                "fact_feature",
                "vector_tiles",
                "riverside_buildings",
                "area_ranking",
                "published_store",
            ):
                page.get_by_text(asset, exact=True).filter(visible=True).first.wait_for()
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
            page.get_by_role("button", name="Launch backfill").click()
            service.wait_for(
                lambda: [each for each in service.instance.get_backfills() if "COMPLETED" in each.status.name]
            )
            backfilled = [run for run in service.runs(None) if "dagster/backfill" in run.tags]
            assert {run.status for run in backfilled} == {dg.DagsterRunStatus.SUCCESS}
            assert service.instance.get_latest_materialization_event(dg.AssetKey("reconciliation_report"))

            page.goto(service.url + GRAPH)
            page.get_by_text("Asset checks").first.wait_for()
            expect(page.get_by_text("Loading").filter(visible=True)).to_have_count(0, timeout=120_000)

            # The backfill's partitions were logged in any order, and the store is up to date.
            Pipeline(home).hold(actor="steward", note="Vandalism reported")
            lag = dg.AssetCheckKey(dg.AssetKey("fact_feature"), "replication_lag")
            latest = service.instance.get_latest_asset_check_evaluation_record
            service.wait_for(lambda: not latest(lag).evaluation.passed)
            page.goto(f"{service.url}/assets/fact_feature")
            row_count = page.get_by_text("Row count", exact=True).locator("..")
            expect(row_count).to_contain_text(str(read_state(service.home).features), timeout=120_000)
            page.get_by_role("tab", name="Checks").click()
            page.get_by_text("replication_lag").first.click()
            expect(fact("finding")).to_contain_text("Vandalism reported")

            page.goto(f"{service.url}/assets/vector_tiles?view=partitions&partition=000000004")
            expect(fact("scope")).to_contain_text("full")
            expect(fact("why")).to_contain_text("redone")

            page.goto(f"{service.url}/assets/fact_feature?view=partitions&partition=000000010")
            expect(fact("reason")).to_contain_text("replication")
            expect(fact("changed_features")).to_contain_text("Town Church")
            assert requests.get(fact("map").get_by_role("link").first.get_attribute("href"), timeout=60).ok
            fact("where").get_by_text("Show Markdown").click()
            picture = page.get_by_role("img", name="Where the change fell")
            picture.wait_for()
            expect(picture).to_have_js_property("naturalWidth", 400)
    assert hosts <= {"127.0.0.1", None}
