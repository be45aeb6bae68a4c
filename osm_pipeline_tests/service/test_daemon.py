"""The real daemon and webserver. `benchmarks/through_dagster.py` makes the passes with a run a sequence."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dagster as dg
import psutil
import pytest
import requests

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.orchestration.partitions import span_of
from osm_pipeline.service import watchdog
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests import needs
from osm_pipeline_tests.feed_server import Fault, feed_path, serve
from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, shop
from osm_pipeline_tests.service.running import free_port, has_settled, is_alive, running, wait_until
from osm_pipeline_tests.town import announce, contents, load

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
ASSETS = "{ assetNodes { assetKey { path } } }"
PROMPT = "publish.interval_seconds = 0\n"


def home_for_ranges(path, batch):
    """All but the last sequence in one run."""
    path.mkdir()
    (path / "osm_pipeline.toml").write_text(
        f"{PROMPT}sensor = {{catch_up_after = 1, catch_up_batch = {batch}}}"
    )
    return Home(path)


def assert_equal_to_fresh(home, data):
    fresh = Home(home.path.with_name("fresh"))
    load(fresh, data / "after.osm.pbf", feed=data / "updates", sequence=0)
    assert contents(home) == contents(fresh)
    report = Pipeline(home.path).reconcile(deep=True, no_refresh=True, no_publish=True)
    assert not report.details and not report.unchecked_products


def spans(instance):
    runs = instance.get_runs(dg.RunsFilter(job_name="replication_job"), ascending=True)
    return [(*span_of(run), run.status.name) for run in runs]


def answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=120).ok


def test_andorra_under_up_which_then_moves_behind_a_proxy(tmp_path):
    data, home = needs.shared("andorra"), home_for_ranges(tmp_path / "home", 51)
    opened = ("--host", "127.0.0.2", "--open-dagster-without-login")
    with running(home.path, "up", data / "before.osm.pbf", "--feed", data / "updates", *opened) as service:
        service.wait_for(lambda: service.has_settled_at(52))
        assert spans(service.instance) == [(1, 51, "SUCCESS"), (52, 52, "SUCCESS")]
        assert f"{service.url}/runs/" in requests.get(f"{service.map_url}/change-sets/53", timeout=120).text
        event = service.instance.get_latest_materialization_event(dg.AssetKey("fact_feature"))
        assert f"{service.map_url}/change-sets/53" in str(event.asset_materialization.metadata)

        with home.settings_file.open("a") as settings:
            settings.write(
                '\npublic_url = {dagster = "http://localhost/runs-here", map = "http://localhost/map"}'
            )
        service.wait_to_say(f"{service.url}/runs-here, and for others")
        assert requests.get(f"{service.url}/runs-here/server_info", timeout=120).json()["dagster_version"]
        service.wait_for(lambda: answers(f"{service.map_url}/map/health"))
    assert_equal_to_fresh(home, data)


def test_monaco_under_plain_dagster_dev_which_keeps_its_history(tmp_path):
    data, home = needs.shared("monaco"), home_for_ranges(tmp_path / "var", 28)
    load(home, data / "before.osm.pbf", feed=data / "updates")
    for name in ("dagster.yaml", "workspace.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    python, log = [sys.executable, "-m"], tmp_path / "log"
    command = [*python, watchdog.__name__, *python, "dagster", "dev", "--port", str(free_port())]
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("DAGSTER", "OSM_"))}
    options = {"cwd": tmp_path, "env": plain, "stdin": subprocess.PIPE, "start_new_session": True}
    storage = {"storage": {"sqlite": {"base_dir": str(home.path / "dagster")}}}
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, **options):
        wait_until(lambda: read_state(home).position.sequence > 3047, log=log)
        with dg.DagsterInstance.local_temp(overrides=storage) as instance:
            wait_until(lambda: has_settled(home, instance, 3076), log=log)
    with dg.DagsterInstance.local_temp(overrides=storage) as instance:
        assert spans(instance) == [(3048, 3075, "SUCCESS"), (3076, 3076, "SUCCESS")]
    assert_equal_to_fresh(home, data)


def test_it_resumes_after_kills_and_stops_without_a_trace(town):
    announce(town.feed, 0, [])
    extract = town.extract(shop(1))
    with serve(town.feed) as feed, webhook() as hook:
        settings = f"{NO_PRODUCTS}{PROMPT}{hook.setting}feed.poll_seconds = 1\nsensor.backoff_seconds = 0\n"
        town.configure(settings + "feed.timeout_seconds = 600")

        def catch_the_next_run(service):
            """The sensor sees the diff, and the run then waits for it for ever."""
            diff = feed_path(town.sequence + 1)
            feed.fail(diff, Fault(), Fault(stall=True))
            town.announce(shop(town.sequence + 2))
            service.wait_for(lambda: feed.count(diff) == 2)
            (process,) = service.processes_of_runs()
            return process

        with running(town.home.path, "up", extract, "--feed", feed.url) as service:
            catch_the_next_run(service).kill()
            service.wait_for(lambda: service.has_settled_at(1) and hook.posts)
            first = f"{service.url}/runs/{service.runs()[0].run_id}"
            assert [post["url"] for post in hook.posts] == [first], hook.posts

            # As in a power cut, nobody is left to record that the run has died.
            session = os.getsid(catch_the_next_run(service).pid)
            doomed = [
                each for each in service.descendants() if is_alive(each) and os.getsid(each.pid) == session
            ]
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in doomed:
                    with suppress(psutil.NoSuchProcess):
                        end(process)
            service.wait_for(lambda: service.has_settled_at(2))

            catch_the_next_run(service)
            service.launch("hold_job", hold={"sequence": 99})
            service.wait_for(lambda: service.runs("hold_job")[0].is_success)
            assert service.runs()[-1].status == dg.DagsterRunStatus.STARTED
            assert {"osm_pipeline/store", "dagster/priority"} <= {*service.runs("hold_job")[0].tags}

            children = service.descendants()
            assert service.stop(signal.SIGINT) == 0
            assert not any(map(is_alive, children))
            assert service.log.read_text().splitlines()[-1].startswith("Stopping.")

        with running(town.home.path, "up", extract) as service:
            service.wait_for(lambda: service.has_settled_at(3))
            outcomes = [(first, status) for first, _, status in spans(service.instance)]
            ends = enumerate(("FAILURE", "FAILURE", "CANCELED"), start=1)
            assert outcomes == [(n, status) for n, end in ends for status in (end, "SUCCESS")]

            (town.home.path / "dagster" / "dagster.yaml").touch()
            service.wait_to_say("dagster.yaml has changed. Dagster reads it only when it starts")
            town.configure(settings + 'housekeeping.cron = "hourly"')
            service.wait_to_say("The changed settings cannot be used")
            counted = 'products.counted.sql = "SELECT count(*) AS shops FROM fact_feature"'
            town.configure(f'{settings}{counted}\nregion = "0,0,2,2"')
            service.wait_to_say("the region '0,0,2,2', and the store has")
            service.wait_for(
                lambda: service.instance.get_latest_materialization_event(dg.AssetKey("counted"))
            )
            service.wait_to_say("Dagster has loaded the changed settings.")
            assert {"assetKey": {"path": ["counted"]}} in service.ask(ASSETS)["assetNodes"]
            town.announce(shop(9))
            service.wait_for(lambda: service.has_settled_at(4))
            assert service.runs()[-1].is_success

            children = service.descendants()
            service.process.kill()
            wait_until(lambda: not any(map(is_alive, children)))
    assert town.rows("FROM counted") == [(5,)]
    assert town.rows("SELECT reason FROM change_set WHERE reason <> 'replication'") == [("initial_load",)]
