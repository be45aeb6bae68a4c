import base64
import io
import re

import pytest
from PIL import Image

from osm_pipeline._util import markdown
from osm_pipeline.orchestration import change_picture
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, checks_of, failure_of, shop
from osm_pipeline_tests.town import everything_in, square

pytestmark = pytest.mark.slow

STORE = ["osm_diff", "fact_feature", "change_set_lineage"]


def inks(text):
    """The colours in the one PNG of some Markdown."""
    png = base64.b64decode(re.search(r"base64,([^)]+)\)", text)[1])
    return {ink for _, ink in Image.open(io.BytesIO(png)).getcolors()}


def test_pending_sequences_apply_and_applied_ones_report(town, start):
    steward = start()
    for number in (2, 3, 4):
        town.announce(shop(number))
    steward.request()
    untouched = everything_in(town.home)

    for assets in (STORE, ["fact_feature"]):
        beyond = steward.backfill(2, 3, assets)
        assert "Sequence 2 would leave a gap: the store is at 0" in failure_of(beyond).description
    assert "name no sequences" in failure_of(steward.backfill(3, 1, ["fact_feature"])).description
    assert everything_in(town.home) == untouched

    first = steward.backfill(0, 2, STORE, apply={"actor": "steward", "note": "by hand"})
    applied = everything_in(town.home)
    town.feed.rename(town.folder / "expired")
    assert steward.backfill(1, 2, STORE).success
    assert steward.backfill(0, 0, ["fact_feature"]).success
    assert everything_in(town.home) == applied
    oldest = steward.metadata("fact_feature", 0)
    assert (oldest["features_after"], oldest["dagster/row_count"]) == (1, 3)
    assert steward.metadata("fact_feature") == steward.metadata("fact_feature", 2)
    town.correct(shop(1, "Mine"))
    steward.dagster.tick("product_sensor")
    assert steward.backfill(1, 2, STORE).success
    assert steward.metadata("fact_feature")["reason"] == "correction"
    assert steward.metadata("osm_diff") == steward.metadata("osm_diff", 2)
    lineage = steward.metadata("change_set_lineage", 1)
    assert (lineage["actor"], lineage["note"], lineage["applied_by_run"]) == (
        "steward",
        "by hand",
        first.run_id,
    )
    assert steward.metadata("osm_diff", 2)["source"].endswith("002.osc.gz")


def test_a_products_partitions_redo_their_scope_or_rebuild_it_all(town, start, monkeypatch):
    monkeypatch.setenv("OSM_PIPELINE_MAP_URL", "http://127.0.0.1:1")
    nodes, ring = square(10, 1, 1, 0.0002)
    steward = start("", [shop(1), *nodes, f"w1 v1 Tbuilding=yes {ring}"])
    assert steward.dagster.tick("product_sensor")[0].success
    town.announce("n10 v2 x0.9999 y0.9999")
    town.announce()
    run = steward.tick()
    assert checks_of(run)["vector_tiles:product_lag"]
    tiles = steward.metadata("vector_tiles", 1)
    assert (tiles["scope"], tiles["map"]) == ("partial", "http://127.0.0.1:1/change-sets/2")
    assert inks(tiles["where"]) >= {change_picture.TILE, change_picture.CHANGED}
    assert change_picture.TILE not in inks(steward.metadata("fact_feature", 1)["where"])
    assert "not applied yet" in failure_of(steward.backfill(2, 2, ["area_stats"])).description

    right = town.rows("FROM area_stats ORDER BY ALL")
    town.rows("UPDATE area_stats SET features = 99")
    assert steward.backfill(1, 1, ["area_stats"]).success
    assert steward.metadata("area_stats", 1)["why"].endswith("(redone)")
    assert town.rows("SELECT class_key FROM area_stats WHERE features = 99") == [("shop",)]
    assert steward.backfill(1, 1, ["area_stats"], products={"full": True}).success
    assert steward.metadata("area_stats", 1)["scope"] == "full"
    assert town.rows("FROM area_stats ORDER BY ALL") == right


def test_a_preview_links_to_osm_and_keeps_names_as_text(town, start):
    steward = start()
    town.announce(shop(2, "![x](http://example.org/a)%20%|%20%<b>*"), "n1 v2 dD")
    steward.tick()
    facts = steward.metadata("fact_feature", 1)
    deleted, created = facts["changed_features"].splitlines()[2:]
    assert deleted.startswith("| [node/1](https://www.openstreetmap.org/node/1) | deleted | shop | Shop |")
    assert not set(created.split(" | ")[3]) & set("![]()<>*|:")
    assert inks(facts["where"]) >= {change_picture.ADDED, change_picture.REMOVED}


def test_bare_addresses_do_not_become_links():
    plain = re.sub(
        r"&#(\d+);", lambda code: chr(int(code[1])), markdown.escape("www.a.org\nhttp://b.org c@d.org")
    )
    assert not re.search(r"www\.|http://|c@|\n", plain)
    assert plain.replace("\u2060", "") == "www.a.org http://b.org c@d.org"


def test_checks_find_a_jump_in_problems_and_a_damaged_record(town, start):
    steward = start(NO_PRODUCTS + "checks.max_new_problems = 1")
    town.apply(shop(1, "Second", 2))
    town.rows("UPDATE internal.superseded SET closed_by = closed_by + 1")
    town.rows("UPDATE change_set SET sequence = -3 WHERE sequence = 0")
    town.announce(shop(1, "Third", 3), "w1 v1 Thighway=path Nn8,n9", "w2 v1 Thighway=path Nn8,n9")
    assert checks_of(steward.tick()) == {
        "change_set_lineage:interval_continuity": False,
        "change_set_lineage:sequence_agreement": False,
        "fact_feature:unbuildable_features": False,
        "fact_feature:replication_lag": True,
        "fact_feature:region_complete": True,
        "fact_feature:guards_quiet": True,
    }
