import random
from datetime import timedelta

import pytest

from osm_pipeline.errors import DiffsExpired, FeedUnreachable
from osm_pipeline.sources.replication.feed import open_feed
from osm_pipeline.sources.replication.retry import FeedOptions
from osm_pipeline.sources.replication.sequence_search import find_sequence
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline_tests.feed_server import Fault, feed_path, state_text, time_of, write_feed

ONCE = FeedOptions(retries=0)


@pytest.fixture
def feed(served, cache):
    return open_feed(str(served), cache, ONCE)


@pytest.mark.parametrize(
    "kept",
    [
        range(40),
        range(970, 1030),
        [0, *range(500, 530)],
        [*range(100, 130), *range(160, 200)],
        *(sorted(random.Random(seed).sample(range(50, 130), 55)) for seed in range(3)),
    ],
)
def test_every_moment_finds_its_state(feed, served, kept):
    write_feed(served, kept)
    for sequence in kept:
        for seconds in (0, 59):
            moment = time_of(sequence) + timedelta(seconds=seconds)
            assert find_sequence(feed, moment) == FeedState(sequence, time_of(sequence))


def test_timestamps_that_step_back(feed, served):
    write_feed(served, range(1, 40))
    for late in range(5, 38):
        file = served / feed_path(late, ".state.txt")
        file.write_text(state_text(late, time_of(late - 3)))
        assert find_sequence(feed, time_of(late - 3)).sequence == late
        file.write_text(state_text(late))


def test_before_a_whole_history(feed, served):
    write_feed(served, range(1, 9))
    assert find_sequence(feed, time_of(-5)) == FeedState(0, None)


def test_a_long_feed_takes_few_requests(server, served, cache):
    write_feed(served, range(6_000_000, 6_000_200))
    feed = open_feed(server.url, cache, ONCE)
    assert find_sequence(feed, time_of(6_000_017)).sequence == 6_000_017
    assert len(server.requests) <= 32
    server.requests.clear()
    with pytest.raises(DiffsExpired, match="newer extract"):
        find_sequence(feed, time_of(5_000_000))
    assert len(server.requests) <= 60


def test_a_failure_is_not_taken_for_a_missing_state(server, served, cache):
    write_feed(served, range(1, 9))
    server.fail(feed_path(4, ".state.txt"), Fault(status=500))
    with pytest.raises(FeedUnreachable):
        find_sequence(open_feed(server.url, cache, ONCE), time_of(4))
