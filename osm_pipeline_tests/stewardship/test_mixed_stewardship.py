"""Whatever a steward does, the table stays true to upstream. The benchmarks run more seeds."""

import pytest

from osm_pipeline_tests.stewardship.stewarded import Stewarded


@pytest.mark.parametrize(
    "seed",
    [
        5,
        35,
        *(
            pytest.param(n, marks=pytest.mark.slow)
            for n in (7, 11, 12, 13, 115, 116, 123, 163, 165, 172, 196, 629, 924, 933, 934, 953)
        ),
    ],
)
def test_no_feature_is_less_whole_than_upstreams(tmp_path, seed):
    assert Stewarded(tmp_path, seed).run()["update"] >= 4
