import pytest

from osm_pipeline import PipelineError
from osm_pipeline._util.extras import needs_extra


def test_a_missing_extra_gives_a_command_that_needs_only_pypi():
    with pytest.raises(PipelineError) as raised, needs_extra("postgis", "sync"):
        raise ImportError("No module named 'psycopg'")
    assert raised.value.remedy.startswith("Install it with `pip install 'psycopg[binary]")
    assert "osm-pipeline" not in raised.value.remedy and "pytest" not in raised.value.remedy
