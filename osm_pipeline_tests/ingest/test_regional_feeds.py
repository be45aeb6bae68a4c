"""What the makers of regional diffs write for an element that crosses the region's edge."""

import pytest

from osm_pipeline_tests.products.outputs import in_order, polygon

OLD, NEW = "2023-01-01T00:00:00Z", "2024-02-01T00:00:00Z"
CAFE = "n1 v{} t{} Tamenity=cafe x0.5 y0.5".format


@pytest.fixture
def town(town):
    town.load(*in_order(CAFE(1, OLD), *polygon(1, "landuse=forest", 0, 0, 1)))
    return town


def delete(town, elements):
    """osmium leaves a deleted element's content out, so this is written as openstreetmap.fr does."""
    file = town.folder / "delete.osc"
    file.write_text(f'<osmChange version="0.6"><delete>{elements}</delete></osmChange>')
    town.apply_file(file)


@pytest.mark.parametrize("returning", [CAFE(1, OLD), CAFE(2, NEW)], ids=["as it was", "edited"])
def test_an_element_that_left_by_a_made_up_delete_comes_back(town, returning):
    town.apply(f"n1 v2 dD t{OLD}")
    assert town.features() == ["way/1"]
    town.apply(returning)
    assert town.changes() == [("node/1", "restored", "node/1")]


def test_a_delete_with_coordinates_moves_a_node_that_a_way_still_uses(town):
    delete(town, f'<node id="12" version="2" timestamp="{NEW}" lat="2" lon="1"/>')
    assert (town.changes(), town.get("way/1", "north")) == ([("way/1", "modified", "node/12")], 2)


def test_a_delete_with_coordinates_deletes_a_node_that_nothing_uses(town):
    nodes = "".join(f'<node id="{id}" version="2" timestamp="{NEW}" lat="2" lon="1"/>' for id in (1, 12))
    delete(town, f'<way id="1" version="2" timestamp="{NEW}"/>{nodes}')
    assert town.features() == []
    town.apply("w2 v1 Thighway=path Nn10,n11,n12")
    assert town.problems() == [("way/2", "missing_nodes")]


def test_a_delete_that_repeats_the_live_version_is_a_delete(town):
    delete(town, '<node id="12" version="1" lat="1" lon="1"/>')
    assert town.problems() == [("way/1", "missing_nodes")]
