"""A feed that brings features from elsewhere is stopped, however they arrive."""

import pytest

from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.osm_files import header_of
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN

FAR = [f"n{id} v1 x100.{id} y10" for id in range(100, 160)]
ROADS = [f"w{id} v1 Thighway=path Nn{id},n{id + 1}" for id in range(100, 159)]
SHOPS = [line.replace("v1", "v2 Tshop=tea") for line in FAR]


@pytest.fixture
def town(town):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    return town


@pytest.mark.parametrize("diffs", [[[*FAR, *ROADS]], [FAR, ROADS], [FAR, SHOPS]])
def test_it_is_stopped_and_no_export_names_it(town, diffs):
    before, out = town.features(), town.folder / "out.osm.pbf"
    for lines in [[], *diffs]:
        town.announce(*lines)
    assert "features from elsewhere" in run(town.home, "update", code=4).stderr
    assert town.features() == before
    run(town.home, "export", "pbf", out)
    assert header_of(out)[:2] == ("", "")


def test_a_line_that_reaches_far_out_brings_its_pylons_and_they_may_get_tags_later(town):
    town.announce(*FAR, f"w9 v1 Tpower=line Nn2,{','.join(line.split()[0] for line in FAR)}")
    town.announce(*(line.replace("shop=tea", "power=tower") for line in SHOPS))
    assert [each.stray_elements for each in town.pipeline.update().change_sets] == [0, 0]
