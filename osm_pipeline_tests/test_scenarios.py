"""Whatever happens to a home, its rows and products equal a fresh build. The benchmarks run more seeds."""

import pytest

from osm_pipeline_tests.scenarios import Scenario


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("scenarios")


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 13))])
def test_a_random_mix_ends_equal_to_a_fresh_build(folder, seed):
    Scenario(folder, seed).run()
