"""A region mends itself from its extract, and a bad extract neither harms it nor stops the diffs."""

import json
import signal
from datetime import datetime, timedelta

import pytest

from osm_pipeline import Reader
from osm_pipeline.operations import mend
from osm_pipeline.region import mend_schedule, mending_reference
from osm_pipeline_tests.clock import Clock
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import ALWAYS, Fault, serve
from osm_pipeline_tests.products.outputs import in_order
from osm_pipeline_tests.region.regions import BOX, INSIDE, node
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS
from osm_pipeline_tests.town import announce, day, stamp, write_osm

pytestmark = pytest.mark.slow

CAFES = [node(id, INSIDE, "amenity=cafe") for id in range(10, 30)]
MAP = in_order(*CAFES, node(1, 9, lat=10.02), node(2, 9.5, lat=10.02), "w1 v1 Tpower=line Nn1,n2")
PYLON = node(2, 11, version=2, lat=10.02)  # the line now crosses the region, with both ends far away
MOVED = [PYLON if line.startswith("n2 ") else line for line in MAP]


@pytest.fixture
def follow(town, monkeypatch):
    """Lets days pass, and then runs `update --follow` for three polls."""
    ahead, clock = timedelta(), Clock(monkeypatch)

    class Later(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + ahead

    for module in (mend, mend_schedule):
        monkeypatch.setattr(module, "datetime", Later)

    def followed(days=0):
        nonlocal ahead
        ahead, end = ahead + timedelta(days=days), clock.now + 70
        clock.on_sleep = lambda: clock.now > end and signal.raise_signal(signal.SIGINT)
        return run(town.home, "update", "--follow").output

    return followed


def start(town, extract, settings="", **options):
    town.configure(f"{NO_PRODUCTS}feed.retries = 0\n{settings}")
    announce(town.feed, 0, [])
    town.pipeline.load(extract, feed=town.feed, region=BOX, **options)
    town.announce(PYLON)


def newest(town, lines, sequence=None):
    """At one address, as a provider has it. Its numbers are not those of the store's feed."""
    moment = stamp(day(town.sequence if sequence is None else sequence))
    return write_osm(town.folder / "served" / "latest.osm.pbf", lines, timestamp=moment)


def status(town):
    return json.loads(run(town.home, "status", "--json").stdout)


def has_the_line(town):
    with Reader(town.home.path) as reader:
        return len(reader.sql("FROM fact_feature WHERE osm_type = 'way'")) == 1


def test_each_week_from_the_url_that_was_loaded_and_through_an_outage(town, follow):
    with serve(newest(town, MAP).parent) as server:
        start(town, f"{server.url}/latest.osm.pbf?token=s3cret".replace("//", "//ann:s3cret@"))
        newest(town, MOVED)
        follow(6.9)
        assert len(server.requests) == 1 and "not since the load" in run(town.home, "status").stdout

        server.fail("latest.osm.pbf", Fault(status=503), times=ALWAYS)
        said = follow(0.2)
        town.announce("n10 v2 dD")
        follow()
        now = status(town)
        assert (len(server.requests), now["published_sequence"], now["alerts"]) == (2, 2, [])
        assert "status 503" in said and "status 503" in now["mend"]["error"] and not has_the_line(town)
        follow(7)
        assert "could not be mended" in run(town.home, "status", "--check", code=1).stderr

        server.heal()
        said += follow(1)
        assert server.requests[-1].query == "token=s3cret" and server.requests[-1].headers["Authorization"]
        now = status(town)
        assert has_the_line(town) and "node/10" not in town.features()
        assert now["mend"]["mended_at"] and now["alerts"] + now["warnings"] == []
        assert "s3cret" not in said + json.dumps(now) + town.home.state_file.read_text()
        assert not [*town.home.cache.glob("downloads/*/*.pbf")]

        follow(7.1)  # nothing was missed, so nothing is written
        assert status(town)["change_set_id"] == now["change_set_id"]
        assert status(town)["mend"]["mended_at"] > now["mend"]["mended_at"] and len(server.requests) == 5
    assert town.pipeline.reconcile(deep=True).passed


def test_an_unchanged_file_without_dates_serves_until_it_is_too_old_or_gone(town, follow, monkeypatch):
    start(town, extract := town.file(".osm", *MAP), sequence=0)
    town.announce(node(10, INSIDE, "amenity=bar", 2), "n11 v2 dD")
    follow()
    town.pipeline.edit("node/12", set={"name": "Ours"}, actor="steward")
    follow(8)
    assert has_the_line(town) and "node/11" not in town.features()
    assert (town.get("node/10", "subclass"), town.get("node/12", "name")) == ("bar", "Ours")
    monkeypatch.setattr(mending_reference, "MOST_ELEMENTS", 2)
    assert "is too old" in follow(8)
    extract.unlink()
    assert "does not exist. Set `extract` under [mend]" in follow(1)
    town.configure(NO_PRODUCTS + "mend.every_days = 0")
    assert "Warning" not in follow(30) and status(town)["alerts"] == []


def test_a_bad_extract_deletes_nothing_and_a_hold_or_a_newer_one_puts_it_off(town, follow):
    start(town, town.extract(*MAP), 'mend.extract = "../served/latest.osm.pbf"')
    follow()
    before = town.features()
    for lines, sequence, why in (
        (MOVED[:8], 1, "is cut off, or of another place: it lacks 14 of the region's 20"),
        ([node(99, 50, "amenity=cafe")], 1, "lacks 20 of"),
        (MOVED, 2, "and the store only of"),
    ):
        newest(town, lines, sequence)
        assert why in follow(8) and town.features() == before
    file = newest(town, MOVED)
    file.write_bytes(file.read_bytes()[:-20])
    assert "was not mended" in follow(8) and town.features() == before

    newest(town, [line for line in MOVED if not line.startswith("n10 ")])
    town.pipeline.hold(sequence=9, actor="steward")
    follow(8)
    assert town.features() == before
    town.pipeline.resume(actor="steward")
    follow()
    assert set(town.features()) == {*before, "way/1"}


def test_a_reconciliation_against_an_extract_counts_but_no_time_in_the_future(town, follow):
    start(town, town.extract(*MAP))
    town.pipeline.update()
    town.pipeline.reconcile(against=town.extract(*MOVED))
    assert status(town)["mend"]["mended_at"] is None
    town.pipeline.reconcile(against=town.extract(*MOVED), repair=True)
    assert status(town)["mend"]["mended_at"]
    follow(-365)
    now = town.pipeline.status()
    assert now.mend.mended_at < now.mend.due_at < now.applied_at
