"""Records which rows each partial refresh of a table has replaced, so that `sync` can send just those."""

import json
from collections import defaultdict

import pyarrow as pa

from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.store.database import Database

_RECORD = "INSERT INTO internal.refreshed_groups SELECT max(refresh_id), ? FROM refresh_log"
# A restored store issues the same ids again, so a refresh is named with its time.
_NAME = "concat(refresh_id, '/', epoch_us(refreshed_at))"
_SINCE = """
    SELECT groups FROM (FROM refresh_log WHERE refresh_id > $id)
    LEFT JOIN (FROM internal.refreshed_groups WHERE refresh_id > $id) USING (refresh_id)
    WHERE product = $product AND scope <> 'skip' AND error IS NULL
"""


def record_groups(db: Database, step: Step) -> None:
    """For the newest row of `refresh_log`, in its transaction."""
    groups = [each.values.to_pydict() for each in step.selections if isinstance(each, Groups)]
    db.execute(_RECORD, [json.dumps(groups, separators=(",", ":"))])


def newest_refresh(db: Database) -> str:
    newest = db.value("SELECT max(refresh_id) FROM refresh_log")
    return db.value(f"SELECT {_NAME} FROM refresh_log WHERE refresh_id = ?", [newest]) or "0/0"


def groups_after(db: Database, product: str, refresh: str) -> list[pa.Table] | None:
    """The groups replaced since `refresh`, a table for each set of keys. None if any row may have changed."""
    refresh_id = int(refresh.partition("/")[0] or 0)
    if db.value(f"SELECT {_NAME} FROM refresh_log WHERE refresh_id = ?", [refresh_id]) != refresh:
        return None
    by_keys = defaultdict(list)
    for (recorded,) in db.rows(_SINCE, {"id": refresh_id, "product": product}):
        if recorded is None:
            return None
        for groups in json.loads(recorded):
            by_keys[*groups].append(pa.table(groups))
    merged = (pa.concat_tables(tables, promote_options="default") for tables in by_keys.values())
    return [each.group_by(each.column_names).aggregate([]) for each in merged if len(each)]
