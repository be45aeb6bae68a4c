from datetime import UTC, datetime
from itertools import pairwise

import pytest

from osm_pipeline.errors import DiffsExpired, FeedUnreachable, StoreBusy
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.operations.polling import Poll
from osm_pipeline.store.state_file import Position, State, read_state
from osm_pipeline_tests.clock import Clock
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import START, Fault, feed_path, serve, state_text
from osm_pipeline_tests.town import announce, load

MINUTE, HOUR, DAY = 60, 3600, 86400
NOON = START.timestamp()
NO_PRODUCTS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false\n"


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch, NOON)


@pytest.fixture
def server(town):
    with serve(town.feed) as running:
        yield running


def state_on(feed):
    return State("store", Position(feed, 0, None, None, 1, 1, None), 0, 0, 0)


def watch(town, clock, feed, stamps, delay, seconds):
    """Polls a feed that publishes each state `delay` after its stamp. Returns the pauses and the lags."""
    home, state, poll = town.home, state_on(feed), Poll()
    client, published, pauses, lags = feed_of(home, state.position), 0, [], []
    (town.feed / "000/000").mkdir(parents=True)
    while clock.now < NOON + seconds:
        while published < len(stamps) and (moment := NOON + stamps[published]) + delay <= clock.now:
            text = state_text(published, datetime.fromtimestamp(moment, UTC))
            for name in (feed_path(published, ".state.txt"), "state.txt"):
                (town.feed / name).write_text(text)
            lags += [clock.now - moment - delay] * bool(pauses)
            published += 1
        poll.begin(home, state)
        poll.found(home, state, client, client.head())
        pauses.append(poll.seconds_left(home, state))
        clock.sleep(pauses[-1])
    return pauses, lags


def test_a_daily_feed_that_publishes_hours_late_is_asked_seldom_and_caught_soon(town, clock, server):
    _, lags = watch(town, clock, server.url, [n * DAY - 6 * HOUR for n in range(-2, 2)], 5 * HOUR, DAY)
    assert len(server.requests) < 80
    assert len(lags) == 1 and lags[0] <= 10 * MINUTE


@pytest.mark.parametrize(
    ("earlier", "delay"),
    [([-180, -120, -60], 7), ([-9000, -8940, -60], 7), ([-180, -120, -60], -HOUR), ([-180, -120, -60], DAY)],
    ids=["steady", "after an outage", "with its clock ahead", "a day behind"],
)
def test_a_minutely_feed_stays_current(town, clock, server, earlier, delay):
    stamps = [each - delay + 7 for each in (*earlier, *range(0, 600, 60))]
    pauses, lags = watch(town, clock, server.url, stamps, delay, 11 * MINUTE)
    assert len(lags) == 10 and max(lags) < MINUTE
    assert len(pauses) <= 4 * 11


@pytest.mark.parametrize("stamps", [[-9 * DAY, -8 * DAY], [-120, -60], [-DAY]])
def test_a_feed_that_stands_still_is_asked_soon_at_first_and_then_ever_less(town, clock, server, stamps):
    pauses, _ = watch(town, clock, server.url, stamps, 0, 5 * HOUR)
    assert pauses == sorted(pauses)
    assert pauses[0] <= 30 and 15 * MINUTE <= pauses[-1] <= HOUR


def test_a_folder_and_a_chosen_pace_ignore_the_timestamps(town, clock, server):
    assert set(watch(town, clock, str(town.feed), [-DAY, 0], 0, 10 * MINUTE)[0]) == {30}
    town.configure("feed.poll_seconds = 0.25")
    poll, state = Poll(), state_on(server.url)
    feed = feed_of(town.home, state.position)
    poll.begin(town.home, state)
    poll.found(town.home, state, feed, feed.head())
    assert poll.seconds_left(town.home, state) == 0.25


@pytest.mark.parametrize(
    ("setting", "error", "first", "last"),
    [
        ("", FeedUnreachable, 30, HOUR),
        ("", DiffsExpired, 15 * MINUTE, 6 * HOUR),
        ("", StoreBusy, 30, 30),
        ("feed.poll_seconds = 1", FeedUnreachable, 1, 1),
        ("feed.poll_seconds = 1", DiffsExpired, 1, 6 * HOUR),
    ],
)
def test_the_pause_grows_while_a_feed_fails(town, clock, server, setting, error, first, last):
    town.configure(setting)
    home, state, poll, pauses = town.home, state_on(server.url), Poll(), []
    for _ in range(30):
        poll.begin(home, state)
        poll.failed(home, error("Cause.", "Remedy."))
        pauses.append(poll.seconds_left(home, state))
        clock.sleep(pauses[-1])
    assert (pauses[0], pauses[-1]) == (first, last)
    assert all(later <= 2 * earlier for earlier, later in pairwise(pauses))


def follower(town, server, settings=""):
    town.configure(NO_PRODUCTS + settings)
    announce(town.feed, 0, [])
    load(town.home, town.extract("n1 v1 Tshop=tea x0 y0"), feed=server.url)


def test_a_change_in_the_home_ends_the_pause(town, clock, server):
    follower(town, server, 'feed.cookie_file = "cookie"')
    poll = Poll()
    for change in (
        lambda: town.pipeline.hold(actor="steward"),
        lambda: town.pipeline.resume(actor="steward"),
        lambda: town.correct("n1 v1 Tshop=books x0 y0"),
        lambda: (town.home.path / "cookie").write_text("login=new"),
        lambda: town.configure(NO_PRODUCTS),
    ):
        poll.begin(town.home, read_state(town.home))
        poll.failed(town.home, DiffsExpired("Cause.", "Remedy."))
        began, clock.on_sleep = clock.now, change
        poll.sleep(town.home)
        assert clock.now - began == 1


def test_a_follower_waits_out_a_retry_after_and_a_single_update_does_not(town, clock, server):
    follower(town, server, "feed.poll_seconds = 1")
    town.announce()
    busy = Fault(status=503, headers={"Retry-After": "300"})
    server.fail(feed_path(1), busy)
    assert "as the server asks" in run(town.home, "update", "--follow", "--until", 1).stderr
    assert (clock.now - NOON, server.count("state.txt")) == (300, 2)

    server.fail("state.txt", busy)
    assert "503" in town.pipeline.status().feed_error
    assert "no requests until" in town.pipeline.status().feed_error
    run(town.home, "update")
    assert town.pipeline.status().feed_error is None


def test_following_until_a_sequence_exits_1_after_a_failed_product(town, server):
    follower(town, server, 'products.numbered.sql = "SELECT name::INT AS n FROM fact_feature"')
    town.announce("n1 v2 Tshop=tea,name=Tea x0 y0")
    assert "numbered failed" in run(town.home, "update", "--follow", "--until", 1, code=1).stderr
