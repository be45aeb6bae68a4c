"""What the release of store format 2 recorded of its feeds, under today's program."""

import pytest

from osm_pipeline_tests.region.regions import BOX
from osm_pipeline_tests.region.test_mending import MAP, PYLON, has_the_line
from osm_pipeline_tests.releases import released
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN, by
from osm_pipeline_tests.stewardship.test_osm_changesets import xml
from osm_pipeline_tests.town import announce

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def empty_feed(town):
    town.configure(NO_PRODUCTS)
    announce(town.feed, 0, [])


def test_hashtags_are_read_again_and_bare_far_nodes_stop_no_feed(town):
    extract = town.extract(*TOWN)
    town.announce(*by("ann", 7, "n1 v2 dD"), *(f"n{id} v1 x50 y50" for id in range(100, 200)))
    (dump := town.folder / "dump.osm").write_bytes(xml((7, "#नेपाल #a#b")))
    released(2, town.home, ("load", extract, "--feed", town.feed), ("update",), ("changesets", dump))
    town.announce("n300 v1 Tshop=tea x50 y50")
    assert town.pipeline.update().sequence == 2
    assert town.rows("SELECT hashtags FROM osm_changeset") == [(["#नेपाल", "#a", "#b"],)]


def test_a_region_is_mended_from_the_extract_that_the_release_loaded(town):
    extract = town.extract(*MAP)
    town.announce(PYLON)
    released(2, town.home, ("load", extract, "--feed", town.feed, "--region", BOX), ("update",))
    town.configure(NO_PRODUCTS + "mend.every_days = 1e-9")
    town.pipeline.update(follow=True, until=1)
    assert has_the_line(town)
