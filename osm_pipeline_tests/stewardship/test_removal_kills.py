"""A removal that is killed is reported as unfinished, and the next writer finishes it."""

import multiprocessing
import os
import signal
from unittest.mock import patch

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.operations import after_write, removal, removal_files
from osm_pipeline.orchestration.headless import headless
from osm_pipeline_tests.command import run
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, PEAK, TOWN, assert_sound, by
from osm_pipeline_tests.stewardship.traces import NAME, SECRET, dump, traces

pytestmark = pytest.mark.slow

_CONTEXT = multiprocessing.get_context("forkserver")
STEPS = {
    "transaction": (removal_files, "empty_products"),
    "refresh": (after_write, "refresh_products"),
    "swap": (removal, "put_in_place"),
    "publish": (removal, "publish"),
    "outgoing": (removal_files, "clean_outgoing_diffs"),
    "inbox": (removal, "remove_waiting_names"),
}
CALLS = {
    SECRET: lambda pipeline: pipeline.redact("n1", version=2, actor="me"),
    NAME: lambda pipeline: pipeline.forget(mapper=NAME, actor="me"),
}


def _die_at(path, step, text):
    with patch.object(*STEPS[step], lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)):
        CALLS[text](Pipeline(path))


@pytest.fixture
def abused(town):
    def set_up():
        town.configure(f'{NO_PRODUCTS}replication.folder = "outgoing"')
        town.load(*TOWN)
        town.pipeline.changesets(dump(town, (50, NAME, "Elsewhere")))
        for lines in by(NAME, 7, f"n1 v2 Tname={SECRET},natural=peak x0 y1"), [f"n1 v3 {PEAK} x0 y1"]:
            town.announce(*lines)
            town.pipeline.update()

    town.once("abused, with an outgoing folder", set_up)
    return town


@pytest.mark.parametrize(
    "step, text, writer",
    [
        ("transaction", NAME, "update"),
        ("refresh", SECRET, "backup"),
        ("swap", SECRET, "dagster"),
        ("publish", SECRET, "update"),
        ("outgoing", SECRET, "update"),
        ("inbox", NAME, "dagster"),
    ],
)
def test_the_next_writer_finishes_a_killed_removal(abused, step, text, writer):
    town = abused
    child = _CONTEXT.Process(target=_die_at, args=(town.home.path, step, text))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and traces(town.home, text)
    assert "is not finished" in run(town.home, "status", "--check", code=1).output
    if writer == "dagster":
        with headless(town.home) as dagster:
            (refresh,) = dagster.tick("product_sensor")
            assert (
                refresh.success
                and refresh.dagster_run.tags["osm_pipeline/why"] == "a removal is not finished"
            )
    else:
        run(town.home, writer, *([town.home.path / "backups" / "mine"] if writer == "backup" else []))
    assert traces(town.home, text) == set()
    assert town.rows("SELECT actor FROM change_set WHERE reason = 'redaction'") == [("me",)]
    run(town.home, "status", "--check")
    assert_sound(town)


def test_a_file_that_cannot_be_cleaned_holds_up_no_diff_and_is_tried_again(abused):
    town = abused
    diff = min((town.home.path / "outgoing").rglob("*.osc.gz"))
    whole = diff.read_bytes()
    diff.write_bytes(whole[:-9])
    assert str(diff) in run(town.home, "redact", "n1", "--version", 2, "--actor", "me", code=3).stderr
    town.announce("n2 v2 x1 y1")
    assert "not finished" in run(town.home, "update").output and town.pipeline.status().sequence == 3
    diff.write_bytes(whole)
    run(town.home, "update")
    assert traces(town.home, SECRET) == set()
    run(town.home, "status", "--check")
