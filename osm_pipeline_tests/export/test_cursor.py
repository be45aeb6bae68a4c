"""`Reader.changes_since`."""

import re

import pytest

from osm_pipeline import PipelineError, Reader
from osm_pipeline.export.net_changes import changes_after
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store.database import ROW_GROUP_SIZE
from osm_pipeline_tests.export.homes import publish


def shop(number, version=1):
    return f"n{number} v{version} x1 y1 Tshop=tea,name=v{version}"


def test_a_consumer_gets_each_net_change_once(town):
    town.load(shop(1), shop(2), shop(3))
    with Reader(publish(town.home).path) as reader:
        everything, cursor = reader.changes_since()
        assert everything.drop(columns="action").equals(reader.features())
        assert set(everything["action"]) == {"created"}
        town.apply(shop(1, 2), "n2 v2 dD", shop(4), shop(5))
        town.apply(shop(1, 3), "n5 v2 dD")
        publish(town.home)
        changes, later = reader.changes_since(cursor)
        assert list(changes) == list(everything)
        assert changes[["osm_id", "action", "name"]].fillna("").to_numpy().tolist() == [
            [1, "modified", "v3"],
            [2, "deleted", ""],
            [4, "created", "v1"],
        ]
        nothing, same = reader.changes_since(later)
        assert (len(nothing), same) == (0, later)


def test_a_cursor_that_does_not_fit_the_history_is_refused(town):
    def refusal(cursor):
        with pytest.raises(PipelineError) as refused:
            Reader(town.home.path).changes_since(cursor)
        return refused.value.exit_code, refused.value.cause

    town.load(shop(1))
    pipeline, reader = town.pipeline, Reader(publish(town.home).path)
    backup, before = pipeline.backup(town.folder / "backup").path, reader.changes_since().cursor
    pipeline.edit("node/1", set={"name": "lost"}, actor="steward", no_refresh=True)
    lost = reader.changes_since(before).cursor
    pipeline.restore(backup, force=True, no_refresh=True)
    for version in (2, 3, 4):  # behind the cursor, level with it, and past it
        code, cause = refusal(lost)
        assert code == 4 and "restored" in cause
        town.apply(shop(1, version))
        publish(town.home)
    assert list(reader.changes_since(before).changes["name"]) == ["v4"]
    assert "another store" in refusal(f"0{before}")[1]
    assert refusal(2) == (2, "2 is no cursor.")


def test_the_rows_of_earlier_change_sets_are_not_read(town):
    town.load(*map(shop, range(1, 2 * ROW_GROUP_SIZE + 2)))
    cursor = Cursor.parse(Reader(publish(town.home).path).changes_since().cursor)
    town.apply(shop(1, 2), shop(2 * ROW_GROUP_SIZE, 2), shop(ROW_GROUP_SIZE, 2))
    with open_published(publish(town.home)) as db:
        plan = db.rows(f"EXPLAIN (ANALYZE, FORMAT json) {changes_after(db, cursor)}")[0][1]
    # One for the new rows, and one for their keys. The table has three.
    assert sum(map(int, re.findall(r'"row_groups_scanned": (\d+)', plan))) == 2
