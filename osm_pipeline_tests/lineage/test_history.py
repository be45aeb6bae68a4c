from datetime import timedelta

import duckdb
import pytest

from osm_pipeline.lineage.history import history_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.town import BARE, announce, day, everything_in, stamp

TICK = timedelta(microseconds=1)


def shop(version, name):
    return f"n1 v{version} Tshop=tea,name={name} x0 y0"


def names(town, macro, point):
    return [name for (name,) in town.rows(f"SELECT name FROM {macro}(?) ORDER BY feature_key", point)]


def three_states(town):
    return [town.load(shop(1, "A")), town.apply(shop(2, "B")), town.apply(shop(3, "C"))]


def story(town, key):
    with open_store(town.home) as store:
        return history_of(store, key)


def test_each_state_is_read_inside_its_interval_and_on_each_boundary(town):
    change_sets = three_states(town)
    for each, name, before in zip(change_sets, "ABC", [None, "A", "B"], strict=True):
        assert names(town, "features_at_change_set", each.change_set_id) == [name]
        assert names(town, "features_at_sequence", each.sequence) == [name]
        for macro, moment in (
            ("features_as_of", each.applied_at),
            ("features_at_source_time", each.source_time),
        ):
            assert names(town, macro, moment) == names(town, macro, moment + TICK) == [name]
            if before:
                assert names(town, macro, moment - TICK) == [before]
    times = [each.applied_at for each in change_sets]
    assert town.rows(
        "SELECT name, valid_from, valid_to, closed_by, is_deleted FROM feature_history ORDER BY 2"
    ) == [
        ("A", times[0], times[1], 2, False),
        ("B", times[1], times[2], 3, False),
        ("C", times[2], None, None, False),
    ]


@pytest.mark.parametrize(
    "call",
    [
        "features_at_change_set(0)",
        "features_at_change_set(2)",
        "features_at_sequence(1)",
        "features_as_of('2001-01-01')",
    ],
)
def test_a_point_outside_the_history_is_an_error(town, call):
    town.load("n1 v1 x0 y0")  # no features, so there is no row to trip over
    with pytest.raises(duckdb.Error, match="The history has nothing at"):
        town.rows(f"SELECT count(*) FROM {call}")


def test_an_undelete_reads_present_absent_present(town):
    town.load(shop(1, "A"))
    town.apply("n1 v2 dD")
    town.apply(shop(3, "A"))
    assert [names(town, "features_at_sequence", n) for n in range(3)] == [["A"], [], ["A"]]
    assert town.rows("SELECT snapshot_key, closed_by, is_deleted FROM feature_history ORDER BY 1") == [
        (1, 2, True),
        (3, None, False),
    ]
    assert [version.action for version in story(town, 11)] == ["created", "deleted", "restored"]


def test_source_time_is_a_running_maximum_that_local_changes_inherit(town):
    town.load(shop(1, "A"))
    for sequence, name, moment in ((1, "B", day(5)), (2, "C", day(3))):
        town.apply_file(announce(town.feed, sequence, [shop(sequence + 1, name)], moment))
    town.correct(shop(3, "D"))
    assert [names(town, "features_at_source_time", day(n)) for n in (4, 5)] == [["A"], ["D"]]


def test_times_increase_even_if_the_clock_steps_back(town, monkeypatch):
    first = town.load(shop(1, "A"))
    monkeypatch.setattr(Database, "clock", lambda self: first.applied_at - timedelta(hours=1))
    later = [town.apply(shop(2, "B")), town.apply(shop(3, "C"))]
    times = [time for each in (first, *later) for time in (each.started_at, each.applied_at)]
    assert times == sorted(set(times))


def test_the_story_names_tags_geometry_causes_and_skipped_versions(town):
    town.configure('actor = "ingest-service"')
    town.load("n1 v1 x0 y0", "n45 v1 x0.001 y0", "w1 v1 Thighway=path,name=A,lit=no Nn1,n45")
    town.apply(
        f"n45 v2 c70 umover t{stamp(day(1))} x0.002 y0",
        "w1 v4 c71 utagger Thighway=path,name=B,ref=7 Nn1,n45",
    )
    last = story(town, 12)[-1]
    assert (last.tags_added, last.tags_changed, last.tags_removed) == (
        {"ref": "7"},
        {"name": ["A", "B"]},
        {"lit": "no"},
    )
    assert last.geometry_change == "1 vertex moved by up to 111.3 m, length 111.3 to 222.6 m"
    assert [(cause.text, cause.osm_changeset, cause.mapper) for cause in last.causes] == [
        ("way/1 retagged", 71, "tagger"),
        ("node/45 moved", 70, "mover"),
    ]
    assert (last.skipped_osm_versions, last.reason, last.actor) == ([2, 3], "replication", "ingest-service")
    assert last.source.endswith("001.osc.gz")
    assert town.rows(
        "SELECT changed_columns, changed_tags, old_bbox.east, new_bbox.east FROM feature_change"
    )[-1] == (
        ["osm_version", "name", "geom", "length_m", "tags", "east"],
        ["lit", "name", "ref"],
        0.001,
        0.002,
    )


def test_change_set_granularity_keeps_ids_and_hashes_but_no_old_rows(town):
    town.configure('[history]\ngranularity = "change_set"')
    three_states(town)
    assert town.rows("SELECT count(DISTINCT row_hash) FROM feature_change") == [(3,)]
    assert town.rows("SELECT name FROM feature_history") == [("C",)]
    assert names(town, "features_at_sequence", 2) == ["C"]
    with pytest.raises(duckdb.Error, match="old rows were not kept"):
        town.rows("FROM features_at_sequence(1) WHERE feature_key = 999")
    assert [(each.content, each.changed_tags) for each in story(town, 11)][1] == ("not_kept", ["name"])


def test_pruning_is_recorded_and_waits_for_the_products(town):
    town.load(shop(1, "A"))
    town.apply(shop(2, "B"))
    town.configure("[history]\nkeep_days = 1")
    assert town.pipeline.refresh().change_set_id == town.pipeline.prune(**BARE).change_set_id == 2
    town.apply(shop(3, "C"))
    town.configure("[history]\nkeep_days = 0")
    assert [each.reason for each in town.pipeline.prune(**BARE).change_sets] == ["retention"]
    assert town.pipeline.prune(**BARE).change_sets == town.pipeline.reconcile(**BARE).details == []
    assert town.rows("SELECT name, content, closed_by FROM feature_history ORDER BY snapshot_key") == [
        (None, "pruned", 2),
        ("B", "kept", 3),
        ("C", "kept", None),
    ]
    assert names(town, "features_at_sequence", 1) == ["B"]
    with pytest.raises(duckdb.Error, match="pruned"):
        names(town, "features_at_sequence", 0)


@pytest.mark.parametrize("policy", ["drop", "pseudonymise"])
def test_mapper_names_never_enter_the_store_if_so_set(town, policy):
    town.configure(f'[history]\nmappers = "{policy}"')
    town.load("n1 v1 uRealName Tshop=a x0 y0")
    for version, user in enumerate(["RealName", "Other", "RealName"], start=2):
        town.apply(f"n1 v{version} u{user} Tshop=a x0 y0")
    first, second, third = (
        name for (name,) in town.rows("SELECT mapper FROM feature_change_cause ORDER BY change_set_id")
    )
    assert (first, second) == (None, None) if policy == "drop" else first == third != second
    assert "RealName" not in repr(everything_in(town.home))
