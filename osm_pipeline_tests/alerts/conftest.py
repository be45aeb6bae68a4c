import pytest

from osm_pipeline_tests.hook_server import webhook

NO_PRODUCTS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false\n"


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


def taken(hook):
    """What was posted since the last call."""
    return [hook.posts.pop(0) for _ in range(len(hook.posts))]
