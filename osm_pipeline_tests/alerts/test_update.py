"""The alerts of `update`, without Dagster."""

import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from osm_pipeline._util.files import stamp_of
from osm_pipeline.errors import PipelineError
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.alerts.conftest import NO_PRODUCTS, taken
from osm_pipeline_tests.command import run, start, wait_until

NEVER_STALLED = "sensor.stalled_after_minutes = 0\n"
IMPATIENT = "checks.max_lag_minutes = 0\n"
NUMBERED = 'products.numbered.sql = "SELECT name::INT AS n FROM fact_feature"\n'


@pytest.fixture
def configure(town, hook):
    town.configure(NO_PRODUCTS)
    town.load("n1 v1 x1 y1 Tshop=tea,name=1")
    return lambda more="": town.configure(NO_PRODUCTS + hook.setting + more)


@pytest.fixture
def told(town, hook):
    """Updates twice, as cron would, and gives each post as its kind and its text."""

    def update():
        for _ in range(2):
            with suppress(PipelineError):
                town.pipeline.update()
        return [f"{each['kind']} {each['text']}" for each in taken(hook)]

    return update


def test_a_hold_an_outage_and_a_stall_are_told_once_and_again_when_they_return(town, configure, told):
    configure()
    assert told() == []  # The feed is years old, but has only just been seen to stand still.
    away = town.feed.rename(town.folder / "away")
    assert told() == []
    configure(IMPATIENT + NEVER_STALLED)
    for _ in range(2):
        (outage,) = told()
        assert outage.startswith("failed_check osm-pipeline: Updates are stuck") and str(town.feed) in outage
        away.rename(town.feed)
        assert told() == []
        town.feed.rename(away)
    away.rename(town.feed)

    configure(IMPATIENT)
    (stall,) = told()
    assert "nothing new since 2024-01-01" in stall
    town.pipeline.hold(actor="steward", note="Vandalism")
    (hold,) = told()
    assert "by steward" in hold and "Vandalism" in hold
    town.pipeline.resume(actor="steward")
    assert told() == []


@pytest.mark.slow
def test_a_bad_diff_a_product_an_input_a_guard_and_unbuildable_features_are_told(town, configure, told):
    configure(NUMBERED + "checks.max_new_problems = 0\nguards = {action = 'alert', max_move_metres = 1}")
    town.announce().write_text("broken")
    (failure,) = told()
    assert failure.startswith("run_failure") and "001.osc.gz" in failure
    town.sequence = 0
    for version, name, count in (2, "Tea", 1), (3, "Chai", 0), (4, "2", 0), (5, "Tea", 1):
        town.announce(f"n1 v{version} x1 y1 Tshop=tea,name={name}")
        assert ["The product numbered failed" in each for each in told()] == [True] * count
    town.announce("n1 v6 x1.1 y1 Tshop=tea,name=3", "w1 v1 Thighway=path Nn8,n9")
    guard, unbuildable = told()
    assert "Sequence 5: Alert: features would move" in guard and "1 more features unbuildable" in unbuildable
    configure("inputs.sites.file = 'sites.csv'")
    (missing,) = told()
    assert "The input sites failed" in missing


@pytest.mark.slow
def test_an_idle_update_with_a_webhook_changes_no_file_and_imports_nothing_slow(town, configure):
    configure("alerts.events = ['cases']")
    town.pipeline.update()
    files = [each for each in town.home.path.rglob("*.*") if each.suffix != ".lock"]
    before = stamp_of(*files)
    script = f"""
import sys
from osm_pipeline import Pipeline
Pipeline({str(town.home.path)!r}).update()
print(sorted({{"duckdb", "numpy", "pyarrow", "requests"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert stamp_of(*files) == before


@pytest.mark.slow
def test_a_follower_outruns_a_hanging_webhook_and_tells_what_ends_it(town, hook, configure):
    settings = "feed.poll_seconds = 0.05\nguards = {action = 'alert', max_move_metres = 1}\n"
    configure(settings)
    hook.is_awake.clear()
    hook.answers = [503]
    with start(town.home, "update", "--follow") as follower:
        for version in 2, 3, 4:
            began = time.monotonic()
            town.announce(f"n1 v{version} x1.{version} y1 Tshop=tea")
            wait_until(lambda: read_state(town.home).published_sequence == town.sequence)
        assert time.monotonic() - began < 8 and not hook.count
        hook.is_awake.set()
        wait_until(lambda: len(hook.posts) >= 3)
        town.pipeline.hold()
        wait_until(lambda: len(hook.posts) >= 4)
        follower.send_signal(signal.SIGTERM)
        output = follower.communicate()[0]
    assert output.count("Warning: The webhook") == 1 and "secret" not in output
    assert len({each["incident"] for each in taken(hook)}) == 4

    with start(town.home, "update", "--follow") as follower:
        assert follower.stdout.readline().startswith("Waiting")
        town.configure("no settings")
        assert follower.wait() == 3
    assert [(each["kind"], "osm_pipeline.toml" in each["text"]) for each in hook.posts] == [
        ("run_failure", True)
    ]


@pytest.mark.slow
def test_a_command_gives_up_on_a_hanging_webhook(town, hook, configure, monkeypatch):
    monkeypatch.setattr("osm_pipeline.alerts.webhook.TIMEOUT_SECONDS", 0.2)
    configure("guards = {action = 'alert', max_move_metres = 1}")
    hook.is_awake.clear()
    town.announce("n1 v2 x2 y1 Tshop=tea")
    output = run(town.home, "update").output
    assert "At sequence 1" in output and "took no alert: ReadTimeout" in output and "secret" not in output


def test_a_failure_is_told_even_if_the_outbox_cannot_be_written(town, hook, configure):
    configure()
    (town.home.path / "locks" / "alerts.lock").mkdir()
    town.announce().write_text("broken")
    assert "No alerts could be noted" in run(town.home, "update", code=3).stderr
    assert [each["kind"] for each in hook.posts] == ["run_failure"]
