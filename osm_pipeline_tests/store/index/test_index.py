"""The index never gives a wrong answer, whatever has happened to it or to the store."""

import shutil

import duckdb
import psutil
import pytest

from osm_pipeline import Pipeline
from osm_pipeline.errors import OnHold
from osm_pipeline.ingest.update import apply_sequence, read_file
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.operations.session import Session
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.small_limits import compact, small_limits
from osm_pipeline_tests.town import BARE, contents

ROAD = ("n1 v1 x1 y1", "n2 v1 x2 y2", "n3 v1 x3 y3", "n4 v1 Tshop=tea x4 y4", "w1 v1 Thighway=path Nn1,n2,n3")
MOVES = ("n1 v2 x1 y5", "n2 v2 x2 y5", "n4 v2 dD")


@pytest.fixture
def town(town):
    """Part of the road is in the packed tables, and part in a file of recent elements."""

    def set_up():
        town.configure("tiles.enabled = false")
        town.load(*ROAD)
        town.apply(*MOVES)
        town.apply("n9 v1 x9 y9")

    with small_limits(compact_at=100):
        town.once("a road with an index", set_up)
        yield town


def assert_the_next_diff_is_right(town, road="1 5, 2 5"):
    town.apply("n3 v2 x3 y5", "n4 v3 Tshop=tea x4 y4")
    assert town.wkt("w1") == f"LINESTRING ({road}, 3 5)"
    assert [change[:2] for change in town.changes()] == [("way/1", "modified"), ("node/4", "restored")]


def files_of(town):
    files = sorted(town.home.index.glob("*.arrow"))
    assert {"elements", "recent-elements"} <= {file.name.rpartition("-")[0] for file in files}
    return files


def test_released_pages_leave_the_process_and_come_back_when_needed(town):
    def resident_bytes():
        maps = psutil.Process().memory_maps()
        return [each.rss for each in maps if each.path.startswith(str(town.home.index))]

    with Session(town.home.path).open() as writer:
        apply_sequence(writer, read_file(writer.store, town.announce("n2 v3 x2 y6"), 3), Author())
        assert any(resident_bytes())
        writer.store.index.release_pages()
        assert not any(resident_bytes())
        apply_sequence(writer, read_file(writer.store, town.announce("n3 v2 x3 y5"), 4), Author())
    assert town.wkt("w1") == "LINESTRING (1 5, 2 6, 3 5)"
    assert resident_bytes() == []  # a follower opens the store for each diff


@pytest.mark.parametrize("harm", ["removed", "cut short", "overwritten", "without a manifest"])
def test_a_missing_or_damaged_index_is_built_again(town, harm):
    for file in files_of(town):
        data = file.read_bytes()
        if harm == "removed":
            file.unlink()
        elif harm == "cut short":
            file.write_bytes(data[:100])
        elif harm == "overwritten":
            file.write_bytes(
                data.replace((50_000_000).to_bytes(4, "little"), bytes(4)).replace(b"path", b"foot")
            )
    if harm == "without a manifest":
        (town.home.index / "manifest.json").write_text("{half")
    assert_the_next_diff_is_right(town)
    assert town.get("w1", "subclass") == "path"


def test_the_index_of_a_future_that_was_undone_is_not_used(town):
    older, sequence = town.home.store_file.read_bytes(), town.sequence
    town.apply("n1 v3 x1 y8", "n2 v3 x2 y8", "n9 v2 x9 y8")
    town.apply("n9 v3 x9 y7")
    # As after a kill, nothing says that the file is another one.
    town.home.store_file.write_bytes(older)
    for file in (town.home.state_file, town.home.index / "checkpoints.json"):
        file.unlink()
    town.sequence = sequence
    assert_the_next_diff_is_right(town)


@pytest.mark.parametrize("last_writer", ["closed it", "was killed"])
def test_another_programs_write_to_the_store_is_seen(town, last_writer):
    files_of(town)
    if last_writer == "was killed":
        with open_store(town.home):
            left = (log := town.home.index / "checkpoints.json").read_bytes()
        log.write_bytes(left)
    with duckdb.connect(town.home.store_file) as db:
        db.execute("UPDATE internal.recent_element SET y = 60000000 WHERE key = 11")
    assert_the_next_diff_is_right(town, road="1 6, 2 5")


def test_a_copied_home_keeps_its_index(town):
    names = [file.name for file in files_of(town)]
    copy = town.folder / "copy"
    shutil.copytree(town.home.path, copy, copy_function=shutil.copyfile)
    Pipeline(copy).impact(town.announce("n3 v2 x3 y5"))
    assert set(names) <= {file.name for file in (copy / "index").iterdir()}


def test_a_dry_run_and_a_held_diff_leave_no_trace_in_an_open_store(town):
    town.configure("tiles.enabled = false\nguards.max_move_metres = 1000")
    never = ("n1 v3 x1 y9", "n2 v3 x2 y9", "n4 v3 Tshop=no x4 y4", "n9 v2 dD")
    pipeline = town.pipeline
    with pipeline._session.holding():  # as a step of Dagster's does
        for _ in range(3):  # often enough for their rows to be worth a file
            assert pipeline.impact(town.file(".osc", *never)).change_set.features_restored == 1
        with pytest.raises(OnHold):
            pipeline.apply(town.file(".osc", *never), sequence=town.sequence + 1)
        town.home.hold_file.unlink()
        town.announce("w1 v2 Thighway=path Nn1,n2,n9")
        assert pipeline.update(**BARE).change_sets[0].features_total == 1
    assert town.wkt("w1") == "LINESTRING (1 5, 2 5, 9 9)"


def test_a_compaction_changes_nothing_that_can_be_seen(town):
    town.apply("w2 v1 Thighway=path Nn1,n9", "r1 v1 Ttype=route,route=bus Mw2@a,w1@", "n5 v1 Tshop=tea x5 y5")
    town.apply("w2 v2 dD", "n5 v2 x5 y6", "n9 v2 dD")
    before = contents(town.home)
    shutil.copytree(town.home.index, town.folder / "index before")
    compact(town)
    assert town.rows("SELECT count(*) FROM internal.recent_element") == [(0,)]
    assert contents(town.home) == before
    # A kill just after its commit leaves the earlier index.
    for file in (town.folder / "index before").iterdir():
        if file.name != "checkpoints.json":
            shutil.copy2(file, town.home.index)
    town.apply("n3 v2 x3 y5")
    assert town.wkt("r1") == "MULTILINESTRING ((1 5, 2 5, 3 5))"
    assert town.pipeline.reconcile(deep=True, no_refresh=True, no_publish=True).details == []
