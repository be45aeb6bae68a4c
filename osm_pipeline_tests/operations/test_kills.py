import pytest

from osm_pipeline.sample import write_sample
from osm_pipeline_tests.killing import survive_kills


@pytest.mark.slow
def test_killed_and_restarted_ends_equal_to_a_fresh_load(tmp_path):
    sample = write_sample(tmp_path / "sample")
    phases = survive_kills(tmp_path, sample.extract, sample.feed, sample.after, kills=16, compact_at=40)
    assert len(phases) >= 4
