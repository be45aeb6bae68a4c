"""A run of small diffs reads its old rows once, and must end as if each diff had read its own."""

import threading
import time

import pytest
from hypothesis import given, settings

from osm_pipeline._util.read_ahead import read_ahead
from osm_pipeline.errors import TryLater
from osm_pipeline.features import stored_rows
from osm_pipeline.ingest import diff_reader, shared_reads
from osm_pipeline.ingest.update import update
from osm_pipeline.lineage import checks
from osm_pipeline.store import writer
from osm_pipeline.store.writer import open_store
from osm_pipeline_tests.commit_hooks import on_commit
from osm_pipeline_tests.histories import histories
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.town import Town, contents, square

pytestmark = pytest.mark.slow

AREA = "Tboundary=administrative,admin_level=8"
WEST, EAST = square(10, 0, 0), square(20, 2, 0)
SHOPS = [f"n{number} v1 Tshop=tea x0.{number} y0.5" for number in range(1, 6)]
START = (*SHOPS, *WEST[0], *EAST[0], f"w2 v1 {AREA} {EAST[1]}", "w3 v1 Thighway=path Nn10,n99")
RETAGS = [[shop.replace("v1", "v2").replace("tea", "books")] for shop in SHOPS]
RECORD = """SELECT sequence, feature_key, action, old_area_key, new_area_key, old_bbox, new_bbox,
                   problems_total
            FROM feature_change JOIN change_set USING (change_set_id) ORDER BY ALL"""
DIFFS = [
    ["n1 v2 Tshop=tea x0.1 y0.6"],
    ["n1 v3 Tshop=tea x2.5 y0.5"],  # the same feature again, now into an area
    [f"w1 v1 {AREA} {WEST[1]}"],  # a new area gives new rows to shops that later diffs edit
    ["n2 v2 Tshop=books x0.2 y0.5"],
    ["n99 v1 x0 y2"],  # mends a problem
    ["n99 v2 dD"],  # and brings it back
    ["n3 v2 dD"],
    ["n3 v3 Tshop=tea x0.3 y0.5"],
    ["w4 v1 Thighway=path Nn4,n5"],
    ["n5 v2 Tshop=tea x0.9 y0.9"],  # moves a way that did not exist when the rows were read
    ["n21 v2 x2.1 y0", "n22 v2 x2.1 y1"],  # leaves a shop outside its area
]


@pytest.fixture(autouse=True, scope="module")
def every_diff_is_parsed_first():
    """How many diffs share a read otherwise depends on how far the parser has got."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(diff_reader, "read_ahead", lambda diffs, *limits: (each for each in list(diffs)))
        yield


def catch_up(town, diffs):
    for lines in diffs:
        town.announce(*lines)
    with open_store(town.home) as store:
        update(store)
        assert checks.row_faults(store) + checks.history_faults(store) == []


@pytest.fixture
def reads(monkeypatch):
    """How many keys each read of old rows asks for."""
    reads, read_stored = [], stored_rows.read_stored
    for module in (stored_rows, shared_reads):
        monkeypatch.setattr(
            module, "read_stored", lambda rows, keys: reads.append(len(keys)) or read_stored(rows, keys)
        )
    return reads


def test_diffs_of_different_features_make_one_read_in_all(town, reads):
    town.load(*START)
    catch_up(town, RETAGS)
    assert reads == [len(SHOPS)]
    assert town.rows("SELECT count(*) FROM fact_feature WHERE subclass = 'books'") == [(len(SHOPS),)]


def test_a_run_with_too_many_elements_is_cut_short(town, reads, monkeypatch):
    monkeypatch.setattr(shared_reads, "_MOST_ELEMENTS", 4)
    town.load(*START)
    catch_up(town, RETAGS)
    assert reads == [4, 1]


def test_a_problem_that_was_read_for_a_run_is_removed_when_it_is_mended(town):
    town.load(*START)
    catch_up(town, [*RETAGS, ["n99 v1 x0 y2"]])
    assert town.problems() == []


def test_shared_rows_are_not_replaced_after_an_unexpected_checkpoint(town, monkeypatch):
    town.load(*START)
    new_area = f"w1 v1 {AREA} {EAST[1]}"  # after it, the next diff reads nothing early
    with monkeypatch.context() as patched:
        on_commit(patched, lambda: time.sleep(0.5), lambda db: db.connection.execute("CHECKPOINT"))
        with pytest.raises(TryLater, match="made a checkpoint"):
            catch_up(town, [["n1 v2 dD", new_area], *RETAGS[1:]])
    catch_up(town, [])
    shops = "SELECT osm_id, subclass FROM fact_feature WHERE osm_type = 'node' ORDER BY ALL"
    assert town.rows(shops) == [(number, "books") for number in range(2, 6)]


@pytest.mark.parametrize("between", ["nothing", "checkpoints", "compactions"])
def test_a_run_ends_as_its_diffs_do_one_at_a_time(town, tmp_path, monkeypatch, between):
    singly = Town(tmp_path / "singly")
    singly.load(*START)
    with open_store(singly.home) as store:
        for lines in DIFFS:
            singly.announce(*lines)
            update(store)
    town.load(*START)
    if between == "checkpoints":
        monkeypatch.setattr(writer, "CHECKPOINT_BYTES", 0)
    with small_limits(compact_at=4) if between == "compactions" else monkeypatch.context():
        catch_up(town, DIFFS)
    assert contents(town.home) == contents(singly.home)
    assert town.rows(RECORD) == singly.rows(RECORD)


@settings(max_examples=15)
@given(histories(max_diffs=8))
def test_random_runs_equal_a_fresh_load(tmp_path_factory, history):
    town, fresh = Town(tmp_path_factory.mktemp("town")), Town(tmp_path_factory.mktemp("fresh"))
    town.load(*history.start)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(shared_reads, "_FEWEST_DIFFS", 1)
        catch_up(town, history.diffs)
    fresh.load(*history.states[-1])
    assert contents(town.home) == contents(fresh.home)


@pytest.mark.parametrize(("weight", "waiting"), [(1, 6), (2, 3), (6, 1)])
def test_fewer_heavy_items_are_read_ahead_than_light_ones(weight, waiting):
    made = threading.Semaphore(0)
    items = read_ahead((made.release() for _ in range(100)), depth=6, weight=lambda item: weight)
    next(items)
    assert all(made.acquire(timeout=60) for _ in range(1 + waiting))
    assert not made.acquire(timeout=0.1)
    items.close()
