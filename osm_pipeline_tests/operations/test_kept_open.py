"""`update --follow` keeps the store open between diffs. Nobody else may be the worse for it."""

import shutil
import threading
from contextlib import contextmanager

import pytest

from osm_pipeline import Pipeline, PipelineError, Reader
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.state_file import read_state
from osm_pipeline.store.wal import wal_files
from osm_pipeline_tests.command import run, wait_until
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, shop

SETTINGS = "feed.poll_seconds = 0.02\nstore.lock_wait_seconds = 0\n"


@contextmanager
def following(town, diffs, **options):
    """Gives a function that has one diff applied. The block must call it so many times."""
    failures = []

    def follow():
        try:
            Pipeline(town.home.path).update(follow=True, until=until, **options)
        except PipelineError as error:
            failures.append(error)

    def deliver(*lines):
        town.announce(*lines)
        wait_until(
            lambda: not follower.is_alive() or (has_published() and WriterLock(town.home).is_resting())
        )
        if failures:
            raise failures[0]

    def has_published():
        state = read_state(town.home)
        return (state.position.sequence if options else state.published_sequence) == town.sequence

    until, follower = town.sequence + diffs, threading.Thread(target=follow, daemon=True)
    follower.start()
    yield deliver
    follower.join(120)
    assert not follower.is_alive()


def names(town):
    return [name for (name,) in town.rows("SELECT name FROM fact_feature ORDER BY feature_key")]


def test_other_commands_get_their_turn_and_it_sees_what_they_did(town):
    town.configure(SETTINGS)
    town.load(shop(1), "n8 v1 x1 y1", "n9 v1 x1.001 y1", "w1 v1 Thighway=path Nn8,n9")
    with following(town, 4) as deliver:
        deliver(shop(2, "Second"))
        assert not town.pipeline.status().busy and WriterLock(town.home).is_resting()
        town.pipeline.edit("w1", set={"name": "Mine"}, actor="me")
        deliver("n9 v2 x1.002 y1")
        town.configure(SETTINGS + 'products.counted.sql = "SELECT count(*) AS n FROM fact_feature"')
        deliver(shop(3, "Third"))
        deliver()
    assert names(town) == ["Shop", "Mine", "Second", "Third"] and town.rows("FROM counted") == [(4,)]
    assert town.pipeline.reconcile(deep=True).passed and Reader(town.home.path).sequence == 4


def test_without_publishing_it_soon_leaves_a_file_that_is_whole_by_itself(town):
    town.configure(SETTINGS + NO_PRODUCTS)
    town.load(shop(1))
    with following(town, 2, no_publish=True) as deliver:
        town.announce(shop(2))
        wait_until(
            lambda: read_state(town.home).position.sequence == 1 and not wal_files(town.home.store_file), 60
        )
        deliver()


def test_a_standing_warning_is_printed_once_and_not_at_each_poll(town):
    town.configure(SETTINGS + NO_PRODUCTS + 'inputs.gone.file = "gone.csv"')
    town.load(shop(1))
    threading.Timer(1, town.announce).start()
    assert run(town.home, "update", "--follow", "--until", 1).output.count("There is no file") == 1


def test_it_notices_a_changed_mapping(town):
    town.configure(SETTINGS + NO_PRODUCTS + 'mapping = "mapping.toml"')
    mapping = town.home.path / "mapping.toml"
    mapping.write_text('[[class]]\nname = "shop"\nmatch = {shop = "*"}\n')
    town.load(shop(1))
    with following(town, 2) as deliver:
        deliver(shop(2))
        mapping.write_text('[[class]]\nname = "store"\nmatch = {shop = "*"}\n')
        with pytest.raises(PipelineError, match="The mapping has changed"):
            deliver(shop(3))


@pytest.mark.parametrize("in_place", [True, False])
def test_it_notices_an_older_store_that_was_put_back_and_a_lost_index(town, in_place):
    town.configure(SETTINGS + NO_PRODUCTS)
    town.load(shop(1))
    older = shutil.copy(town.home.store_file, town.folder / "older")
    with following(town, 3) as deliver:
        deliver(shop(2, "Second"))
        shutil.rmtree(town.home.index)
        deliver(shop(3, "Third"))
        shutil.copyfile(older, town.home.store_file) if in_place else older.replace(town.home.store_file)
        deliver(shop(4, "Fourth"))
    assert names(town) == ["Shop", "Second", "Third", "Fourth"]
    assert read_state(town.home).rollback
