"""A partly refreshed product equals a full rebuild."""

import shutil
from collections import Counter

import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from osm_pipeline.config.home import Home
from osm_pipeline.ingest.apply import apply_file
from osm_pipeline.ingest.load import load
from osm_pipeline.ingest.update import update
from osm_pipeline.refresh.product_states import ProductStates
from osm_pipeline.refresh.runner import refresh
from osm_pipeline.store.writer import open_store
from osm_pipeline_tests import needs
from osm_pipeline_tests.histories import histories
from osm_pipeline_tests.products.outputs import DOCUMENTED_PRODUCTS, decoded, tiles_in
from osm_pipeline_tests.town import Town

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


def refresh_all(store):
    results = refresh(store)
    assert [result.error for result in results if result.error] == []
    return [(result.product, result.scope) for result in results]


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
    with open_store(town.home) as store:
        refresh_all(store)
        for sequence, lines in enumerate(history.diffs, start=1):
            apply_file(store, town.announce(*lines), sequence)
            if sequence not in unrefreshed or sequence == len(history.diffs):
                assert ("vector_tiles", "full") not in refresh_all(store)
        assert (ProductStates(store).differences(), ProductStates(store).lagging()) == ({}, [])


@pytest.mark.slow
def test_andorras_diffs_one_by_one_and_all_at_once(tmp_path):
    source = needs.shared("andorra")
    stepwise, at_once = Home(tmp_path / "stepwise"), Home(tmp_path / "at-once")
    load(stepwise, str(source / "before.osm.pbf"), feed=str(source / "updates"))
    with open_store(stepwise) as store:
        refresh_all(store)
    shutil.copytree(stepwise.path, at_once.path)

    done = Counter()
    with open_store(stepwise) as store:
        for _ in range(52):
            update(store, until=store.position().sequence + 1)
            done.update(refresh_all(store))
        assert (ProductStates(store).differences(), ProductStates(store).lagging()) == ({}, [])
    assert {product for product, scope in done if scope == "full"} == {"area_ranking"}

    at_once.settings_file.write_text("refresh.partial_up_to = 100_000")
    with open_store(Home(at_once.path)) as store:
        update(store)
        assert [scope for _, scope in refresh_all(store)] == ["partial", "partial", "partial", "full"]
        assert (ProductStates(store).differences(), ProductStates(store).lagging()) == ({}, [])
        keys = {key for (key,) in store.rows("SELECT feature_key FROM fact_feature")}

    tiles = tiles_in(stepwise)
    assert tiles == tiles_in(at_once)
    features = [each for data in tiles.values() for layer in decoded(data).values() for each in layer]
    assert all(shapely.geometry.shape(each["geometry"]).is_valid for each in features)
    assert len(keys - {each["id"] for each in features}) < len(keys) / 1000  # those that round to nothing
