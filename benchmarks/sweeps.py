"""Runs tests with more cases than CI has time for: python -m pytest -n auto benchmarks/sweeps.py."""

import pytest

from osm_pipeline_tests.products.refresh import test_derived_edges
from osm_pipeline_tests.region import test_andorra, test_random_edits
from osm_pipeline_tests.town import Town

country = test_andorra.country


@pytest.mark.parametrize("region", test_andorra.PARISHES + test_andorra.BOXES)
def test_every_parish_and_box(country, region, tmp_path):
    test_andorra.test_a_region_equals_the_country_filtered_by_it(country, region, tmp_path)


@pytest.mark.parametrize("seed", range(16))
def test_random_edits_around_a_region(tmp_path, seed, monkeypatch):
    test_random_edits.test_the_table_differs_from_the_map_only_where_it_says_so(tmp_path, seed, monkeypatch)


@pytest.mark.parametrize("seed", range(100, 200))
def test_random_queries(tmp_path, seed):
    assert test_derived_edges.follow_random_changes(Town(tmp_path), seed, 25, 14)["partial"]
