"""A partly refreshed product equals a full rebuild."""

import shutil
from collections import Counter

import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from osm_pipeline import Pipeline, Reader
from osm_pipeline.config.home import Home
from osm_pipeline_tests import needs
from osm_pipeline_tests.histories import histories
from osm_pipeline_tests.products.outputs import DOCUMENTED_PRODUCTS, decoded, tiles_in
from osm_pipeline_tests.town import BARE, Town

TWO_HOPS = """
[products.crowding]
sql = '''SELECT own.feature_key, sum(len(other.neighbours)) FROM feature_neighbours AS own
         LEFT JOIN feature_neighbours AS other ON list_contains(own.neighbours, other.feature_key)
         GROUP BY 1'''
[products.area_totals]
sql = "SELECT area_key, sum(features) FROM area_stats GROUP BY area_key"
[[edges]]
upstream = "feature_neighbours"
downstream = "crowding"
rule = "halo"
radius_m = 200
[[edges]]
upstream = "area_stats"
downstream = "area_totals"
rule = "keyed"
keys = ["area_key"]
"""


def scopes_of(result):
    assert result.failures == []
    return [(each.product, each.scope) for each in result.refreshed]


def assert_equal_to_a_rebuild(pipeline):
    checked = pipeline.reconcile(deep=True, **BARE)
    assert (checked.details, checked.unchecked_products) == ([], [])


@pytest.mark.slow
@settings(max_examples=8, phases=[Phase.generate])
@given(histories(), st.sampled_from(["feature", "change_set"]), st.sets(st.integers(1, 3)))
def test_random_edits(tmp_path_factory, history, granularity, unrefreshed):
    town = Town(tmp_path_factory.mktemp("town"))
    town.configure(f"""
        history.granularity = "{granularity}"
        statistics.split_at_borders = true
        tiles.max_zoom = 16
        neighbours = {{ radius_m = 200, classes = ["building", "landuse"] }}
        {DOCUMENTED_PRODUCTS}{TWO_HOPS}
    """)
    town.load(*history.start)
    scopes_of(town.pipeline.refresh(no_publish=True))
    for sequence, lines in enumerate(history.diffs, start=1):
        town.announce(*lines)
        no_refresh = sequence in unrefreshed and sequence < len(history.diffs)
        assert ("vector_tiles", "full") not in scopes_of(
            town.pipeline.update(no_refresh=no_refresh, no_publish=True)
        )
    assert_equal_to_a_rebuild(town.pipeline)


@pytest.mark.slow
def test_andorras_diffs_one_by_one_and_all_at_once(tmp_path):
    source = needs.shared("andorra")
    stepwise, at_once = Home(tmp_path / "stepwise"), Home(tmp_path / "at-once")
    pipeline = Pipeline(stepwise.path)
    scopes_of(pipeline.load(source / "before.osm.pbf", feed=source / "updates", no_publish=True))
    shutil.copytree(stepwise.path, at_once.path)

    done = Counter()
    for sequence in range(1, 53):
        done.update(scopes_of(pipeline.update(until=sequence, no_publish=True)))
    assert_equal_to_a_rebuild(pipeline)
    assert {product for product, scope in done if scope == "full"} == {"area_ranking"}

    at_once.settings_file.write_text("refresh.partial_up_to = 100_000")
    pipeline = Pipeline(at_once.path)
    assert [scope for _, scope in scopes_of(pipeline.update())] == [*["partial"] * 4, "full"]
    assert_equal_to_a_rebuild(pipeline)
    with Reader(at_once.path) as reader:
        keys = set(reader.sql("SELECT feature_key FROM fact_feature")["feature_key"])

    tiles = tiles_in(stepwise)
    assert tiles == tiles_in(at_once)
    features = [each for data in tiles.values() for layer in decoded(data).values() for each in layer]
    assert all(shapely.geometry.shape(each["geometry"]).is_valid for each in features)
    assert len(keys - {each["id"] for each in features}) < len(keys) / 1000  # those that round to nothing
