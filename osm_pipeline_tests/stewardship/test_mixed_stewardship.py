"""Whatever a steward does, the table stays true to upstream. The benchmarks run more seeds."""

import pytest

from osm_pipeline_tests.stewardship.stewarded import Stewarded


@pytest.mark.parametrize(
    "seed", [5, 35, *(pytest.param(n, marks=pytest.mark.slow) for n in (7, *range(11, 19)))]
)
def test_no_feature_is_less_whole_than_upstreams(tmp_path, seed):
    assert Stewarded(tmp_path, seed).run()["update"] >= 4
