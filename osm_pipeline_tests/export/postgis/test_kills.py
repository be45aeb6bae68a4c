"""Andorra's year of diffs, with a sync after each, of which many are killed first."""

import multiprocessing
import random
import time
from contextlib import suppress
from unittest.mock import patch

import psycopg

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.export.postgis import sync  # noqa: F401 (so that the children start with it)
from osm_pipeline.operations.reading import open_published
from osm_pipeline_tests.export.postgis.conftest import MARKS, NO_TILES
from osm_pipeline_tests.needs import shared

pytestmark = MARKS

CHOSEN = {"classes": "highway", "tables": ["fact_feature", "feature_neighbours", "area_stats"]}
STATE = """
    SELECT (SELECT array_agg(DISTINCT change_set_id) FROM osm_pipeline_sync), count(*), sum(snapshot_key)
    FROM fact_feature
"""


def stop_at(step, pipe, home, url, schema):
    """Syncs, and waits to be killed after so many statements and batches of rows, if there are as many."""
    taken = 0

    def counting(owner, name):
        function = getattr(owner, name)

        def counted(*arguments):
            nonlocal taken
            result = function(*arguments)
            if (taken := taken + 1) == step:
                pipe.send("stopped")
                time.sleep(600)
            return result

        return patch.object(owner, name, counted)

    with (
        counting(psycopg.RawCursor, "execute"),
        counting(psycopg.Copy, "write"),
        counting(psycopg.Connection, "commit"),
    ):
        Pipeline(home).sync(url, schema=schema, **CHOSEN)


def is_killed(step, home, postgis):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    events, pipe = context.Pipe(duplex=False)
    child = context.Process(target=stop_at, args=(step, pipe, home.path, postgis.url, postgis.schema))
    child.start()
    pipe.close()
    with events, suppress(EOFError):
        events.recv()
        child.kill()
    child.join()
    assert child.exitcode in (0, -9)
    return bool(child.exitcode)


def test_postgis_equals_the_store_after_52_syncs_with_kills_among_them(tmp_path, postgis):
    andorra, home, chance = shared("andorra"), Home(tmp_path), random.Random(1)
    home.settings_file.write_text(f"{NO_TILES}statistics.ranking = false")
    pipeline = Pipeline(home.path)
    pipeline.load(andorra / "before.osm.pbf", feed=andorra / "updates")
    assert is_killed(20, home, postgis)  # in the middle of the first copy
    assert postgis.sql(f"SELECT to_regnamespace('{postgis.schema}')") == [(None,)]
    postgis.sync(home, **CHOSEN)
    first, kills = pipeline.status().sequence, 0
    for sequence in range(first + 1, first + 53):
        before = postgis.sql(STATE)
        result = pipeline.update(until=sequence)
        with open_published(home) as db:
            after = db.rows(f"SELECT [{result.change_set_id}], count(*), sum(snapshot_key) FROM fact_feature")
        if chance.random() < 0.35:
            kills += is_killed(chance.randint(8, 30), home, postgis)
            assert postgis.sql(STATE) in (before, after)
        synced = pipeline.sync(postgis.url, schema=postgis.schema)
        assert [each.copied_because for each in synced.tables] == [None] * 4
        assert postgis.sql(STATE) == after
    assert result.head == sequence and kills >= 10
    postgis.assert_equal(home)
