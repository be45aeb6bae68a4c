import pytest
from hypothesis import HealthCheck, Phase, settings

from osm_pipeline_tests.town import Town

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # each example builds stores, so shrinking takes minutes
)
settings.load_profile("seeded")


@pytest.fixture
def town(tmp_path):
    return Town(tmp_path)
