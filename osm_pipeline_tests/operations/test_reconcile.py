import duckdb
import pytest

from osm_pipeline.errors import OutOfStep
from osm_pipeline.lineage import checks
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.town import BARE, contents, features_of, square

NODES, RING = square(11, -1, -1, 4)
WAYS = [f"w1 v1 Tboundary=administrative,admin_level=8 {RING}"]


def shop(id, version, name):
    return f"n{id} v{version} Tshop=tea,name={name} x0 y{id / 10}"


NOW = [shop(1, 4, "D"), shop(2, 2, "F"), shop(4, 1, "H"), *NODES, *WAYS]


@pytest.fixture
def town(town):
    """Sequence 2, which is change set 3, modifies two features, deletes one and creates one."""

    def set_up():
        town.configure("[tiles]\nmin_zoom = 14")
        town.load(shop(1, 1, "A"), shop(2, 1, "E"), shop(3, 1, "G"), *NODES, *WAYS)
        for lines in (
            [shop(1, 2, "B")],
            [shop(1, 3, "C"), shop(2, 2, "F"), "n3 v2 dD", shop(4, 1, "H")],
            [shop(1, 4, "D")],
        ):
            town.apply(*lines)

    town.once(__name__, set_up)
    return town


def check(town, **options):
    return town.pipeline.reconcile(**options, **BARE)


def at_sequence(town, sequence):
    with open_store(town.home) as store:
        return features_of(store, f"features_at_sequence({sequence})")


def record_of(town, last):
    return [
        town.rows(f"FROM {table} WHERE change_set_id <= {last} ORDER BY ALL")
        for table in ("change_set", "feature_change")
    ]


LOSE = "DELETE FROM change_set WHERE change_set_id = {0}"
LOSE_CHANGES = LOSE + "; DELETE FROM feature_change WHERE change_set_id = {0}"
LOSS = {"missing_change_set": 1, "missing_sequence": 1}
DAMAGE = {
    "name edited": ("UPDATE fact_feature SET name = 'X' WHERE osm_id = 2", {"row_changed": 1}),
    "measure edited": ("UPDATE fact_feature SET area_m2 = 5 WHERE osm_type = 'way'", {"row_changed": 1}),
    "area emptied": (
        "UPDATE fact_feature SET geom = NULL, tags = NULL, west = NULL WHERE osm_type = 'way'",
        {"row_changed": 1},
    ),
    "snapshot edited": ("UPDATE fact_feature SET snapshot_key = 1 WHERE osm_id = 4", {"row_changed": 1}),
    "row deleted": ("DELETE FROM fact_feature WHERE osm_id = 2", {"row_missing": 1}),
    "row inserted": ("INSERT INTO fact_feature (feature_key, name) VALUES (991, 'X')", {"row_unrecorded": 1}),
    "row doubled": ("INSERT INTO fact_feature FROM fact_feature WHERE osm_id = 2", {"row_unrecorded": 1}),
    "change set's row deleted": (LOSE.format(3), LOSS),
    "change set deleted": (
        LOSE_CHANGES.format(3),
        LOSS | {"row_changed": 1, "row_missing": 1, "row_unrecorded": 1},
    ),
    "last change set deleted": (LOSE_CHANGES.format(4), LOSS | {"row_changed": 1}),
    "sequence edited": ("UPDATE replication_state SET sequence = 9", {"sequence_mismatch": 1}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found_and_mended(town, damage):
    statement, kinds = DAMAGE[damage]
    whole, past = contents(town.home), at_sequence(town, 1)
    town.rows(statement)
    record = record_of(town, 4)

    repair = check(town, repair=True)
    assert (repair.kinds, repair.remaining, repair.repaired_by) == (kinds, [], [5, 6])
    assert (
        town.rows("SELECT reason, reconstructed FROM change_set WHERE change_set_id > 4")
        == [("reconstruction", True)] * 2
    )
    assert (contents(town.home), at_sequence(town, 1), record_of(town, 4)) == (whole, past, record)

    assert town.apply(shop(2, 3, "Later")).features_modified == 1
    later = check(town, deep=True)
    assert later.details == []
    assert {each.kind for each in later.acknowledged} == kinds.keys() & LOSS.keys()
    assert town.rows("SELECT discrepancies FROM reconciliation ORDER BY checked_at") == [
        (sum(kinds.values()),),
        (0,),
    ]


def test_a_repair_names_what_it_accounts_for_and_reads_of_it_fail(town):
    time = town.rows("SELECT applied_at FROM change_set WHERE change_set_id = 3")[0][0]
    town.rows(LOSE_CHANGES.format(3))
    check(town, repair=True)
    assert "sequence 2" in town.rows("SELECT note FROM change_set WHERE change_set_id = 5")[0][0]
    for call in ("features_at_sequence(2)", "features_at_change_set(3)", f"features_as_of('{time}')"):
        with pytest.raises(duckdb.Error, match="The history"):
            town.rows(f"FROM {call}")


@pytest.mark.parametrize(("closed_by", "kind"), [(4, "interval_overlap"), (2, "interval_gap")])
def test_overlapping_and_gapped_intervals_are_reported_and_fenced_off(town, closed_by, kind):
    town.rows(f"UPDATE internal.superseded SET closed_by = {closed_by} WHERE feature_key = 21")
    with open_store(town.home) as store:
        assert [each.kind for each in checks.recent_faults(store, 3, 3)] == [kind]
        assert checks.recent_faults(store, 4, 4) == []
    repair = check(town, repair=True)
    assert kind in repair.kinds and repair.passed
    with pytest.raises(duckdb.Error, match="cannot answer"):
        at_sequence(town, 1)


def test_a_hand_edit_that_a_diff_has_buried_is_still_found(town):
    town.rows("UPDATE fact_feature SET name = 'X' WHERE osm_id = 2")
    town.apply(shop(2, 3, "Later"))
    assert check(town).kinds == {"version_altered": 1}


def test_a_version_that_no_rebuild_matches_is_marked_lost(town):
    town.rows("UPDATE fact_feature SET name = 'X' WHERE osm_id = 2")
    town.rows("UPDATE internal.recent_element SET tags = MAP {'shop': 'other'} WHERE key = 21")
    repair = check(town, repair=True)
    assert repair.passed and [each.kind for each in repair.acknowledged] == ["version_lost"]
    assert at_sequence(town, 1)
    with pytest.raises(duckdb.Error, match="lost"):
        at_sequence(town, 3)


def test_deep_compares_with_the_elements_and_the_products(town):
    town.pipeline.refresh()
    town.rows("UPDATE internal.recent_element SET tags = MAP {'shop': 'other'} WHERE key = 21")
    town.rows("DELETE FROM area_ranking")
    assert check(town).details == []
    repair = check(town, deep=True, repair=True)
    assert (repair.kinds, repair.passed) == ({"differs_from_elements": 1, "product_differs": 1}, True)


def test_a_missed_upstream_edit_is_found_against_an_extract(town):
    town.correct(shop(4, 1, "Corrected"))
    clean = check(town, against=str(town.extract(*NOW)))
    assert (clean.details, clean.corrections) == ([], ["node/4"])

    extract = str(town.extract(shop(1, 5, "Missed"), *NOW[1:], "r1 v1 Ttype=restriction Mw1@from"))
    assert check(town, deep=True).details == []
    assert check(town, against=extract).kinds == {"differs_from_extract": 1, "element_differs": 1}
    assert town.get("node/1", "name") == "D"
    assert check(town, against=extract, repair=True).passed
    assert [town.get(name, "name") for name in ("node/1", "node/4")] == ["Missed", "Corrected"]
    assert check(town, deep=True, against=extract).details == []

    town.apply(shop(1, 6, "Later"))
    with pytest.raises(OutOfStep, match="at sequence 3, and the store at 4"):
        check(town, against=extract)
