"""What Dagster's UI says of the store, asked of a real daemon and webserver."""

import signal

import dagster as dg
import pytest
import requests
from playwright.sync_api import expect

from osm_pipeline_tests.browser import browser_page
from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import shop
from osm_pipeline_tests.service.running import running
from osm_pipeline_tests.stewardship.edits import by

pytestmark = pytest.mark.slow

SETTINGS = """
sensor.catch_up_after = 2
guards.watch = [{mappers = ["vandal"], action = "quarantine"}]
"""
SHOWN = """{ assetNodes {
    assetKey { path }
    assetMaterializations(limit: 1) { partition runId }
    assetChecksOrError { ... on AssetChecks { checks { name executionForLatestMaterialization {
        status evaluation { metadataEntries { label ... on UrlMetadataEntry { url } } } } } } }
} }"""
STOP = "mutation($id: String!) { stopSensor(id: $id) { __typename } }"
BACKFILL = """mutation($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) { __typename } }"""


class Shown:
    def __init__(self, service):
        nodes = {each["assetKey"]["path"][0]: each for each in service.ask(SHOWN)["assetNodes"]}
        self.latest = {
            name: each["assetMaterializations"][0]
            for name, each in nodes.items()
            if each["assetMaterializations"]
        }
        self.checks = {
            (name, check["name"]): check["executionForLatestMaterialization"]
            for name in self.latest
            for check in nodes[name]["assetChecksOrError"]["checks"]
        }

    @property
    def not_passed(self):
        return {
            name: each["status"] if each else "not evaluated"
            for (_, name), each in self.checks.items()
            if not each or each["status"] != "SUCCEEDED"
        }

    @property
    def partitions(self):
        return {each["partition"] for each in self.latest.values()} - {None}

    def link_of(self, check):
        entries = self.checks["fact_feature", check]["evaluation"]["metadataEntries"]
        return next(each["url"] for each in entries if each["label"] == "map")


def test_it_shows_the_store_as_it_is_after_every_kind_of_work(town):
    town.configure(SETTINGS)
    town.load(shop(1), shop(2), shop(3))
    town.announce(*by("vandal", 7, "n1 v2 dD", "n2 v2 dD"))
    for number in range(4, 15):
        town.announce(*by("ann", number + 10, shop(number)))
    with running(town.home.path, "up") as service, browser_page() as page:

        def finished(job, **config):
            service.launch(f"{job}_job", **({job: config} if config else {}))
            run = service.wait_for(lambda: (run := service.runs(f"{job}_job")[-1]).is_finished and run)
            assert run.is_success
            return run

        def page_of(run):
            page.goto(f"{service.url}/runs/{run.run_id}")
            return page.locator("body")

        service.wait_for(lambda: service.has_settled_at(12) and service.runs("refresh_job"))
        service.wait_for(lambda: service.has_settled_at(12))
        assert Shown(service).partitions == {"000000012"}

        finished("reject", cases=[1], actor="me")
        assert (shown := Shown(service)).not_passed == {"guards_quiet": "FAILED"}
        assert shown.link_of("guards_quiet") == f"{service.map_url}/quarantine/2"
        assert requests.get(shown.link_of("guards_quiet"), timeout=60).ok

        finished("hold", actor="me")
        finished("edit", element="n3", set={"name": "Mine"}, actor="me")
        assert Shown(service).not_passed == {"guards_quiet": "FAILED", "replication_lag": "FAILED"}

        expect(page_of(finished("revert", sequence=5, dry_run=True))).to_contain_text(
            "A dry run.", timeout=120_000
        )
        finished("revert", sequence=5, actor="me")
        expect(page_of(finished("revert", sequence=5, actor="me"))).to_contain_text(
            "nothing to do", timeout=120_000
        )
        with pytest.raises(AssertionError, match="needs `actor`"):
            service.launch("revert_job", revert={"sequence": 6})
        assert len(service.runs("revert_job")) == 3

        finished("accept", all=True, actor="me")
        finished("release", actor="me")
        town.announce()
        service.wait_for(lambda: service.has_settled_at(13))
        copy = Shown(service).latest["published_store"]
        finished("reconciliation")
        assert Shown(service).latest["published_store"] == copy

        selection = [{"path": [name]} for name in ("osm_diff", "fact_feature", "area_stats")]
        keys = [f"{number:09d}" for number in range(1, 7)]
        service.ask(BACKFILL, params={"assetSelection": selection, "partitionNames": keys})
        service.wait_for(
            lambda: any("COMPLETED" in each.status.name for each in service.instance.get_backfills())
        )
        service.wait_for(lambda: service.has_settled_at(13))
        assert ((shown := Shown(service)).partitions, shown.not_passed) == ({"000000013"}, {})

        def ticks():
            (state,) = (
                each
                for each in service.instance.all_instigator_state()
                if each.instigator_name == "replication_sensor"
            )
            return state, service.instance.get_ticks(state.instigator_origin_id, state.selector_id, limit=1)[
                0
            ]

        # Stopping the sensor also stops the tick that is waiting for news.
        state, _ = service.wait_for(lambda: (found := ticks())[1].status.name == "STARTED" and found)
        service.ask(STOP, id=f"{state.instigator_origin_id}::{state.selector_id}")
        town.announce(shop(99))
        service.wait_for(lambda: ticks()[1].status.name != "STARTED")
        assert ticks()[1].status.name == "SKIPPED"


def test_ctrl_c_cancels_a_run_that_is_starting(town):
    town.load(shop(1))
    with webhook() as hook:
        town.configure(hook.setting)
        with running(town.home.path, "up") as service:
            service.wait_for(lambda: service.runs("refresh_job") and service.has_settled_at(0))
            # While the process that is forked for runs stands still, the next run stays "Starting".
            warm = next(each for each in service.descendants() if "forkserver" in " ".join(each.cmdline()))
            warm.suspend()
            try:
                town.announce(shop(2))
                service.wait_for(lambda: [each.status.name for each in service.runs()] == ["STARTING"])
                service.process.send_signal(signal.SIGINT)
                service.wait_for(lambda: service.runs()[0].status.name != "STARTING")
            finally:
                warm.resume()
            assert service.process.wait(120) == 0
            assert service.runs()[0].status == dg.DagsterRunStatus.CANCELED
            assert not service.instance.all_logs(service.runs()[0].run_id, dg.DagsterEventType.RUN_FAILURE)
    assert not hook.posts
