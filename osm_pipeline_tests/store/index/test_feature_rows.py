"""The index of fact_feature finds what a scan finds, however DuckDB has moved the rows."""

import numpy as np
import pyarrow as pa
import pytest

from osm_pipeline.errors import TryLater
from osm_pipeline.store.index import box_tree, feature_rows
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import open_store

KEYS = 60_000
ADD = """
    INSERT INTO fact_feature BY NAME
    SELECT key AS feature_key, change_set_id AS snapshot_key,
           if(key % 97 = 0, 8, NULL) AS admin_level, hash(key, snapshot_key) % 1000 / 1000 AS west,
           key / 60000 AS south, west + key % 5 / 100 AS east, south + 0.001 AS north
    FROM (SELECT key, (SELECT change_set_id FROM replication_state) AS change_set_id FROM added)
"""
SCAN = "SELECT feature_key FROM fact_feature WHERE {} ORDER BY 1"


def replace(store, gone, added):
    store.execute("UPDATE replication_state SET change_set_id = change_set_id + 1")
    store.execute("DELETE FROM fact_feature WHERE feature_key IN (FROM gone)", gone=pa.table({"key": gone}))
    store.execute(ADD, added=pa.table({"key": added}))


def assert_like_a_scan(store, random):
    stored = FeatureRows(store.index)
    everything = stored.read_keys("feature_key", np.arange(KEYS))["feature_key"].sort()
    assert everything.equals(store.arrow(SCAN.format("true"))["feature_key"])
    west, south = random.uniform(0, 0.9, 2)
    box = np.array([[west, south, west + 0.1, south + 0.1]])
    meets = f"east >= {west} AND west <= {west + 0.1} AND north >= {south} AND south <= {south + 0.1}"
    assert stored.within(box)["feature_key"].sort().equals(store.arrow(SCAN.format(meets))["feature_key"])
    areas = store.arrow(SCAN.format(f"admin_level = 8 AND ({meets} OR feature_key < 1000)"))["feature_key"]
    assert np.isin(areas, stored.areas(box, np.arange(1000))).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_replacements_checkpoints_and_rollbacks(town, monkeypatch, seed):
    monkeypatch.setattr(feature_rows, "PART_ROWS", 25_000)
    random, shrank = np.random.default_rng(seed), 0
    town.load("n1 v1 x0 y0")
    size = "SELECT max(rowid) FROM fact_feature"
    with open_store(town.home) as store:
        replace(store, np.arange(0), np.arange(KEYS))
        for _ in range(14):
            first, count = random.integers(KEYS), random.choice([5, 3000, 20_000, 40_000])
            gone = np.arange(first, min(first + count, KEYS))
            with store.transaction(commit=random.random() < 0.8):
                replace(store, gone, gone[random.random(len(gone)) < random.choice([0.5, 1])])
                assert_like_a_scan(store, random)
            if random.random() < 0.6:
                before = store.value(size)
                store.checkpoint()
                shrank += store.value(size) < before
            assert_like_a_scan(store, random)
    assert shrank


def test_a_features_new_row_in_the_place_of_its_old_one_confirms_nothing(town):
    town.load("n1 v1 x0 y0")
    group = 16_384
    with open_store(town.home) as store:
        replace(store, np.arange(0), np.arange(3 * group))
        store.checkpoint()
        FeatureRows(store.index)
        # Only the second group stays, and moves to the start. New rows then fill the places after it.
        replace(store, np.r_[:group, 2 * group : 3 * group], np.arange(0))
        store.checkpoint()
        replace(store, np.arange(0), np.r_[:group, 2 * group : 3 * group])
        assert store.value("SELECT rowid FROM fact_feature WHERE feature_key = ?", [2 * group]) == 2 * group
        assert_like_a_scan(store, np.random.default_rng(0))


def test_a_row_with_another_key_is_never_handed_out(town):
    town.load("n1 v1 x0 y0")
    with open_store(town.home) as store:
        replace(store, np.arange(0), np.arange(10_000))
        FeatureRows(store.index)
        store.execute("UPDATE fact_feature SET feature_key = 20000 WHERE feature_key = 5")
        with pytest.raises(TryLater, match="index did not fit"):
            FeatureRows(store.index).read_keys("feature_key", np.array([5]))
        assert len(FeatureRows(store.index).read_keys("feature_key", np.array([5, 20_000]))) == 1


@pytest.mark.parametrize("count", [0, 1, 8, 9, 64, 65, 3000])
def test_the_tree_finds_every_box_that_touches_a_query_and_few_others(count):
    random = np.random.default_rng(count)
    corners = np.round(random.uniform(170, 171, (count, 2)), 7) - [0, 100]
    boxes = np.hstack([corners, corners + random.choice([0, 1e-4, 0.1], (count, 1))])
    queries = np.vstack([boxes[:20, [2, 3, 2, 3]], [[170.2, 70.2, 170.3, 70.3]]])  # some touch a corner
    order, tree = box_tree.build(boxes)
    found = set(order[box_tree.search(tree, count, queries)])

    def within(slack):
        meets = (boxes[:, None, :2] <= queries[:, 2:] + slack) & (
            boxes[:, None, 2:] >= queries[:, :2] - slack
        )
        return set(np.flatnonzero(meets.all(axis=2).any(axis=1)))

    assert within(0) <= found <= within(1e-4)
