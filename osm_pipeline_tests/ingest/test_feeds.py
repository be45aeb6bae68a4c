from datetime import timedelta

import pytest

from osm_pipeline.errors import BadInput, DiffsExpired, FeedUnreachable, WrongFeed
from osm_pipeline_tests.feed_server import Fault, serve
from osm_pipeline_tests.town import BARE, announce, day, everything_in, load, stamp, update

SHOP = "n1 v1 Tshop=tea x0 y0"


def minute(number):
    return day(0) + timedelta(minutes=number)


def edit(id, version, at, body="Tshop=tea x0 y0"):
    return f"n{id} v{version} t{stamp(minute(at))} {body}"


@pytest.fixture
def half_hourly(tmp_path):
    """A feed in which node 2 comes and goes, and node 1 is edited twice, all within the overlap."""
    diffs = [[], [edit(1, 1, 5)], [edit(2, 1, 50), edit(1, 2, 55)], [edit(2, 2, 70, "dD"), edit(1, 3, 80)]]
    diffs += [[edit(3, 1, 95), edit(4, 1, 115)], [edit(5, 1, 140)]]
    for index, lines in enumerate(diffs):
        announce(tmp_path / "half-hourly", 100 + index, lines, minute(30 * index))
    return tmp_path / "half-hourly"


def test_an_http_feed_commits_what_is_good_and_never_skips(town):
    town.configure("[feed]\nretries = 1\nbackoff_seconds = 0")
    announce(town.feed, 0, [])
    extract = town.extract(SHOP)
    for version in (2, 3, 4):
        town.announce(f"n1 v{version} Tshop=tea x0 y0")
    with serve(town.folder) as server:
        secret = server.url.replace("://", "://user:hunter2@")
        load(town.home, f"{secret}/{extract.name}", feed=f"{secret}/feed/")
        assert {request.path for request in server.requests} == {extract.name}
        server.fail("feed/000/000/002.osc.gz", Fault(status=503), times=99)
        with pytest.raises(FeedUnreachable):
            update(town.home)
        assert town.get("node/1", "osm_version") == 2
        server.heal()
        assert [each.sequence for each in update(town.home).change_sets] == [2, 3]
    assert "hunter2" not in repr(everything_in(town.home)) + town.home.state_file.read_text()
    assert town.rows("SELECT feed FROM replication_state") == [(f"{server.url}/feed",)]


def test_update_stops_at_the_head_and_at_until(town):
    town.load(SHOP)
    for _ in range(3):
        town.announce()
    (town.feed / "state.txt").write_text((town.feed / "000/000/002.state.txt").read_text())
    assert update(town.home, until=1).sequence == 1
    assert update(town.home, until=9).sequence == 2


def test_a_head_that_goes_backwards_changes_nothing(town):
    town.load(SHOP)
    town.apply()
    town.apply()
    (town.feed / "state.txt").write_text((town.feed / "000/000/001.state.txt").read_text())
    result = update(town.home)
    assert (result.change_sets, result.sequence, result.head) == ([], 2, 1)


def test_expired_diffs_say_to_reload(town):
    town.load(SHOP)
    for file in town.feed.glob("*/*/*"):
        file.unlink()
    announce(town.feed, 50, [])
    with pytest.raises(DiffsExpired, match="load a newer extract"):
        update(town.home)


@pytest.mark.parametrize("shift", [-1, 1, 400])
def test_a_feed_whose_times_do_not_fit_is_refused(town, shift):
    town.sequence = 5
    town.load(SHOP)
    for sequence in (4, 5, 6):
        announce(town.feed, sequence, ["n1 v2 dD"], day(sequence + shift))
    with pytest.raises(WrongFeed, match="switch-feed"):
        update(town.home)
    assert town.features() == ["node/1"]


@pytest.mark.parametrize(("extract_day", "fits"), [(3, True), (-5, False), (400, False)])
def test_a_sequence_given_by_hand_may_overlap_but_not_skip(town, extract_day, fits):
    for version in range(1, 5):
        town.announce(f"n1 v{version} Tshop=tea x0 y0")
    extract = town.file(".osm.pbf", "n1 v3 Tshop=tea x0 y0", timestamp=stamp(day(extract_day)))
    load(town.home, extract, feed=town.feed, sequence=1)
    if fits:
        assert [each.features_modified for each in update(town.home).change_sets] == [0, 0, 1]
    else:
        with pytest.raises(WrongFeed):
            update(town.home)


def test_a_feed_that_began_again_from_one_is_refused(town):
    town.sequence = 5
    town.load(SHOP)
    (town.feed / "000/000/005.state.txt").unlink()
    announce(town.feed, 1, [], day(9))
    with pytest.raises(WrongFeed):
        update(town.home)


@pytest.mark.parametrize("header", [{"timestamp": stamp(minute(100))}, {}])
def test_an_extract_finds_its_place_by_time_without_flicker(town, half_hourly, header):
    extract = town.file(".osm.pbf", edit(1, 3, 80), edit(3, 1, 95), **header)
    change_set = load(town.home, extract, feed=half_hourly)
    assert (change_set.change_set_id, change_set.sequence) == (1, 104)
    assert town.rows("SELECT feature_key, osm_version FROM feature_change ORDER BY 1") == [
        (11, 3),
        (31, 1),
        (41, 1),
    ]
    assert [each.features_created for each in update(town.home).change_sets] == [1]


def test_an_extract_with_no_time_at_all_asks_for_its_sequence(town, half_hourly):
    with pytest.raises(BadInput, match="--sequence"):
        load(town.home, town.file(".osm", SHOP), feed=half_hourly)
    assert not town.home.store_file.exists()


def test_a_feed_switch_is_one_recorded_change_set_in_a_new_epoch(town, half_hourly):
    extract = town.file(
        ".osm.pbf", edit(1, 3, 80), edit(3, 1, 95), timestamp=stamp(minute(100)), sequence_number=7
    )
    load(town.home, extract, feed=town.feed)
    (switch,) = town.pipeline.switch_feed(half_hourly, **BARE).change_sets
    assert (switch.reason, switch.epoch, switch.sequence) == ("feed_switch", 2, 104)
    assert town.changes() == [("node/4", "created", "node/4")]
    assert update(town.home).sequence == 105


def test_a_worldwide_diff_is_refused_unless_the_guard_is_off(town):
    town.load("n1 v1 Tshop=tea x179.5 y-17")
    town.apply(*(f"n{id} v1 x-179.5 y-17" for id in range(10, 1100)))
    town.apply(*(f"n{id} v1 x10 y50" for id in range(2000, 3000)))
    far = [f"n{id} v1 x10 y50" for id in range(3000, 4001)]
    with pytest.raises(WrongFeed, match=r"1,001 of its 1,001 nodes(?s:.*)regional feed"):
        town.apply(*far)
    town.configure("[feed]\ncheck_extent = false")
    assert town.apply(*far).elements_changed == 1001


def test_a_reload_holds_only_the_differences_and_older_ones_can_be_replayed(town):
    first = [SHOP, "n2 v1 Tshop=tea x0 y0", "n3 v1 x0 y0", "w1 v1 Thighway=path Nn1,n3"]
    town.load(*first)
    town.apply("n3 v2 x1 y1", f"n5 v1 t{stamp(day(1))} Tshop=tea x0 y0")
    town.apply(f"n5 v2 t{stamp(day(2))} dD", "n2 v2 dD")
    town.sequence = 0
    reload = town.load(*first)
    assert (reload.reason, reload.epoch, reload.sequence) == ("reload", 2, 0)
    assert town.changes() == [("way/1", "deleted", "node/3"), ("node/2", "restored", "node/2")]
    update(town.home, until=1)
    assert town.features() == ["node/1", "way/1", "node/2", "node/5"]
