import pytest

from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, failure_of
from osm_pipeline_tests.region.regions import BOX
from osm_pipeline_tests.region.test_mending import MAP, PYLON, has_the_line

pytestmark = pytest.mark.slow


def test_the_sensor_mends_a_region_when_due_and_waits_after_a_failure(start, town):
    steward = start(settings := f'{NO_PRODUCTS}region = "{BOX}"\n', MAP)
    town.apply(PYLON)
    assert "It is due at" in steward.skip("mend_sensor")
    town.configure(settings + "mend.every_days = 1e-9")
    (run,) = steward.dagster.tick("mend_sensor")
    assert run.success and has_the_line(town) and steward.metadata("fact_feature")
    assert town.pipeline.status().mend.mended_at

    town.configure(settings + 'mend.extract = "gone.osm.pbf"')
    assert "does not exist" in failure_of(steward.dagster.run("mend_job", {})).description
    assert "could not be mended" in steward.skip("mend_sensor")
