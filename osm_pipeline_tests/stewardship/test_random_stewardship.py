"""Whatever the edits, a revert and a quarantine keep the laws."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osm_pipeline_tests.histories import histories
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED, assert_sound, shapes
from osm_pipeline_tests.town import Town, contents

pytestmark = pytest.mark.slow


@settings(max_examples=12)
@given(histories())
def test_reverting_each_sequence_in_turn_goes_back_through_the_past(tmp_path_factory, history):
    town = Town(tmp_path_factory.mktemp("town"))
    town.configure(NO_PRODUCTS)
    town.load(*history.start)
    for lines in history.diffs:
        town.apply(*lines)
    for sequence in range(town.sequence, 0, -1):
        result = town.pipeline.revert(sequence=sequence, **SIGNED)
        if any("revert that one with it" in each.why for each in result.conflicts):  # a split in two uploads
            result = town.pipeline.revert(sequence=range(1, sequence + 1), **SIGNED)
            if not result.conflicts:
                assert shapes(town) == shapes(town, 0)
                break
        if result.conflicts:  # unlike OSM, these histories may use an element before it is created
            assert {each.why for each in result.conflicts} == {"a way or relation that stays uses it"}
            break
        assert shapes(town) == shapes(town, sequence - 1)
    assert_sound(town)


@settings(max_examples=12)
@given(histories(), st.sampled_from(["building", "highway", "landuse", "route", "boundary"]))
def test_accepting_everything_gives_the_store_without_guards(tmp_path_factory, history, watched):
    town, plain = (Town(tmp_path_factory.mktemp("town")) for _ in range(2))
    town.configure(f'{NO_PRODUCTS}[[guards.watch]]\naction = "quarantine"\nclasses = ["{watched}"]')
    rows = (
        f"SELECT feature_key, tags, ST_AsText(geom) FROM fact_feature WHERE '{watched}' IN classes ORDER BY 1"
    )
    for each in (town, plain):
        each.load(*history.start)
        for lines in history.diffs:
            each.announce(*lines)
    before = town.rows(rows)
    for each in (town, plain):
        each.pipeline.update(no_refresh=True, no_publish=True)
    assert town.rows(rows) == before
    assert_sound(town)
    while town.pipeline.status().open_cases:
        town.pipeline.accept(all=True, **SIGNED)
    assert contents(town.home) == contents(plain.home)
