import pytest

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline_tests.command import run
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED, assert_sound
from osm_pipeline_tests.town import announce, day

pytestmark = pytest.mark.slow

HISTORY = (
    "n1 v1 t2023-10-05T00:00:00Z c1 uann i1 Tname=A%10f600%,shop=tea x10 y10",
    "n1 v2 t2023-11-01T00:00:00Z c2 uann i1 Tname=B,shop=tea x10 y10",
    "n1 v3 t2023-11-20T00:00:00Z c3 ubea i2 dD",
    "n1 v4 t2023-12-20T00:00:00Z c4 uann i1 Tname=C,shop=tea x10 y10",
    "n2 v1 t2023-11-10T00:00:00Z c5 uann i1 Tname=D,shop=tea x10.01 y10",
    "n2 v2 t2023-11-09T00:00:00Z c6 uann i1 dD",
    "n3 v1 t2023-12-01T00:00:01Z c7 uann i1 Tname=Far,shop=tea x20 y20",
)


@pytest.fixture
def town(town):
    town.configure(NO_PRODUCTS)
    announce(town.feed, 0, [])
    return town


def names(town, date):
    return [name for (name,) in town.rows(f"SELECT name FROM features_at_source_time('{date}') ORDER BY 1")]


@pytest.mark.parametrize("suffix, region", [(".osh.pbf", None), (".osh", None), (".osh.pbf", "9,9,11,11")])
def test_the_past_is_there_on_the_first_day_and_the_feed_goes_on(town, suffix, region):
    file = town.file(suffix, *HISTORY, sequence_number=0, timestamp="2024-01-01T00:00:00Z")
    assert "--history-from" in run(town.home, "load", file, code=3).stderr
    options = {
        "history_from": "2023-10-15",
        "every": "1mo",
        "feed": town.feed,
        "sequence": 0,
        "region": region,
    }
    assert [each.reason for each in town.pipeline.load(file, **options).change_sets] == [
        "initial_load",
        *["history"] * 3,
    ]
    far = [] if region else ["Far"]
    assert [names(town, f"2023-{month}-15") for month in (10, 11, 12)] == [["A\U0010f600"], ["B"], far]
    town.announce("n1 v5 Tname=E,shop=tea x10 y10")
    assert town.pipeline.update().warnings == [] and names(town, "2024-02-01") == ["E", *far]
    assert town.rows("SELECT osm_changeset FROM element_edit WHERE mapper = 'bea'") == [(3,)]
    assert_sound(town)
    with pytest.raises(BadInput, match="new --home"):
        town.pipeline.load(file, **options)


def test_it_may_begin_before_the_first_edit_and_finds_its_place_by_time(town):
    file = town.file(".osh.pbf", *HISTORY)
    announce(town.feed, 0, [], moment=day(-31))
    town.announce("n1 v4 Tname=C,shop=tea x10 y10", "n3 v2 dD")
    said = run(town.home, "load", file, "--history-from", "2023-09-01", "--feed", town.feed).stdout
    assert "sequence 1" in said and "since 2023-09-01 is in 17 change sets" in said
    assert (names(town, "2023-09-02"), town.features()) == ([], ["node/1"])
    town.pipeline.revert(sequence=1, **SIGNED)
    assert_sound(town)


@pytest.mark.parametrize(
    "options, error, said",
    [
        ({"history_from": "last year"}, UsageError, "not a date"),
        ({"history_from": "2023-01-01", "every": "1m"}, UsageError, "1mo"),
        ({"history_from": "2001-01-01", "every": "1h"}, UsageError, "over 20,000 steps"),
        ({"every": "1d"}, UsageError, "--history-from"),
        ({"history_from": "2030-01-01"}, BadInput, "no history after"),
    ],
)
def test_a_wrong_request_leaves_no_store(town, options, error, said):
    with pytest.raises(error, match=said):
        town.pipeline.load(town.file(".osh.pbf", *HISTORY), **options)
    with pytest.raises(BadInput, match="no timestamp"):
        town.pipeline.load(town.file(".osm.pbf", "n1 v1 x0 y0"), history_from="2023-01-01")
    assert not town.home.store_file.exists()
