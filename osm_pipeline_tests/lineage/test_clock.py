"""A clock that was wrong for a while spoils no later time, and costs no history."""

from datetime import UTC, datetime

import pytest

from osm_pipeline import Reader
from osm_pipeline.errors import FeedUnreachable
from osm_pipeline_tests.clock import Clock, clock_off_by
from osm_pipeline_tests.feed_server import Fault, serve

SETTINGS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false\n"


def rename(town, name):
    town.announce(f"n1 v{town.sequence + 2} Tshop=tea,name={name} x0 y0")
    return town.pipeline.update().change_sets[0].applied_at


def name_as_of(town, moment):
    with Reader(town.home.path) as reader:
        return reader.sql("SELECT name FROM features_as_of(?)", [moment])["name"].item()


def now():
    return datetime.now(UTC)


@pytest.mark.parametrize("days", [365, -365])
def test_the_writes_around_a_wrong_one_keep_their_times_and_their_history(town, days):
    town.configure(f"{SETTINGS}history.keep_days = 30")
    town.load("n1 v1 Tshop=tea,name=A x0 y0")
    times = {"A": now(), "B": rename(town, "B")}
    with clock_off_by(days):
        rename(town, "Wrong")
    assert name_as_of(town, now()) == "Wrong"
    before = now()
    times |= {"C": rename(town, "C"), "D": rename(town, "D")}
    assert before < times["C"] < times["D"] < now()
    assert {name: name_as_of(town, moment) for name, moment in times.items()} == {
        each: each for each in "ABCD"
    }
    assert town.rows("SELECT name FROM features_as_of(now())") == [("D",)]
    assert town.rows(
        "SELECT DISTINCT content, coalesce(valid_from <= valid_to, true) FROM feature_history"
    ) == [("kept", True)]
    assert town.rows("SELECT min(refresh_id) FROM refresh_log") in ([(1,)], [(None,)])
    assert town.pipeline.reconcile().details == []


def test_a_time_that_was_ahead_stays_wrong_once_it_has_passed_and_holds_up_no_pruning(town):
    town.configure(SETTINGS)
    with clock_off_by(-40):
        town.load("n1 v1 Tshop=tea,name=A x0 y0")
    with clock_off_by(-5):
        rename(town, "Wrong")
    times = {}
    for days, name in ((-30, "B"), (-20, "C")):
        with clock_off_by(days):
            times[name] = rename(town, name)
    assert [name_as_of(town, each) for each in times.values()] == ["B", "C"]

    town.configure(f"{SETTINGS}history.keep_days = 25")
    town.pipeline.prune()
    town.rows("UPDATE change_set SET applied_at = applied_at + INTERVAL 1 YEAR WHERE reason = 'retention'")
    town.configure(f"{SETTINGS}history.keep_days = 10")
    rename(town, "D")
    assert town.rows("SELECT name FROM feature_history WHERE content = 'kept' ORDER BY 1") == [("C",), ("D",)]


def test_later_times_that_a_clock_dragged_along_give_way_to_the_next_right_one(town):
    town.configure(SETTINGS)
    with clock_off_by(365):
        town.load("n1 v1 Tshop=tea,name=A x0 y0")
        rename(town, "B")
        rename(town, "C")
    assert name_as_of(town, now()) == "C"
    times = {name: rename(town, name) for name in "DE"}
    assert times["E"] < now() and [name_as_of(town, each) for each in times.values()] == ["D", "E"]


def test_a_retry_after_that_was_noted_a_year_ahead_does_not_last_a_year(town, monkeypatch):
    town.configure(SETTINGS)
    town.announce()
    pipeline, clock = town.pipeline, Clock(monkeypatch)
    with serve(town.feed) as server:
        pipeline.load(town.extract("n1 v1 Tshop=tea x0 y0"), feed=server.url)
        server.fail("state.txt", Fault(status=429, headers={"Retry-After": "3600"}))
        clock.now += 365 * 86_400
        with pytest.raises(FeedUnreachable):
            pipeline.update()
        assert pipeline.status().head is None
        clock.now -= 365 * 86_400
        assert pipeline.status().head == 1
