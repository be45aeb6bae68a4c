import pytest

from osm_pipeline_tests.browser import chromium
from osm_pipeline_tests.export.homes import updated_sample
from osm_pipeline_tests.web.serving import client_for


@pytest.fixture
def sample(tmp_path_factory):
    return updated_sample(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def client(sample):
    return client_for(sample, "http://127.0.0.1:3000/")
