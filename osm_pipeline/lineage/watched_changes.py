"""The table `watched_change`: the changes that a watch has let through with an alert."""

from collections.abc import Sequence

import pyarrow as pa

from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.forgetting import TEXT, remove_mentions
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.store.database import Database


def record_watched(draft: Draft, guard: str, features: Sequence[int]) -> None:
    name = Names.of(draft.store.home).without_mentions(guard)
    columns = {"change_set_id": draft.id, "guard": name}
    rows = {column: pa.repeat(value, len(features)) for column, value in columns.items()}
    draft.store.append("internal.watched_change", pa.table({**rows, "feature_key": features}))


def prune_watched(db: Database, horizon: int) -> None:
    db.execute("DELETE FROM internal.watched_change WHERE change_set_id <= ?", [horizon])


def forget_names(db: Database, names: Names) -> None:
    remove_mentions(db, names, "internal.watched_change", guard=TEXT)
