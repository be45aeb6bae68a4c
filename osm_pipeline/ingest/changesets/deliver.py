"""The table `osm_changeset`, which gets from the inbox the OSM changesets that touch the store."""

import json
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.errors import PipelineError
from osm_pipeline.ingest.changesets.inbox import Inbox, open_inbox
from osm_pipeline.lineage.forgetting import LIST_OF_TEXTS, MAP_OF_TEXTS, TEXT, remove_mappers, remove_mentions
from osm_pipeline.lineage.mappers import FORGOTTEN, Names, with_kept_mappers
from osm_pipeline.model.elements import AUTHORSHIP, TAGS
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store
from osm_pipeline.store.rollback_detection import has_reached
from osm_pipeline.store.schema import set_metadata

_TIME = AUTHORSHIP.field("edited_at").type
_SCHEMA = pa.schema(
    {
        "osm_changeset": pa.int64(),
        **dict.fromkeys(("mapper", "comment", "editor"), pa.string()),
        **dict.fromkeys(("created_at", "closed_at"), _TIME),
        "tags": TAGS,
    }
)
_TOUCHING = """
    SELECT osm_changeset FROM internal.element_edit WHERE change_set_id > $since AND osm_changeset NOT NULL
    UNION
    SELECT osm_changeset FROM feature_change_cause WHERE change_set_id > $since AND osm_changeset NOT NULL
"""
# A hashtag may be only a part of the name, or another spelling of it.
_HASHTAGS_LEFT = f"""
    UPDATE internal.osm_changeset
    SET hashtags = [each FOR each IN hashtags
                    IF contains(lower(concat(comment, ' ', tags['hashtags'])), each[2:])
                       AND '{FORGOTTEN}' NOT IN each]
    WHERE '{FORGOTTEN}' IN concat(comment, tags['hashtags'])
"""


def deliver(store: Store) -> list[str]:
    """Call it outside a transaction. It returns warnings, since its failure must not stop the diffs."""
    if not store.home.changeset_inbox.exists():
        return []
    try:
        with open_inbox(store.home) as inbox:
            _note_touching(store, inbox)
            inbox.db.execute("BEGIN IMMEDIATE")
            sql = "SELECT id, mapper, created_at, closed_at, tags FROM waiting WHERE is_wanted"
            if rows := [_row(*each) for each in inbox.db.execute(sql)]:
                _write(store, pa.Table.from_pylist(rows, _SCHEMA))
                inbox.db.execute("DELETE FROM waiting WHERE is_wanted")
    except PipelineError as error:
        return [f"{error.cause} {error.remedy}"]
    return []


def coverage(store: Store) -> tuple[int, int]:
    """How many OSM changesets touch the store, and how many of those are in `osm_changeset`."""
    sql = f"""
        SELECT count(*), count(*) FILTER (osm_changeset IN (SELECT osm_changeset FROM internal.osm_changeset))
        FROM ({_TOUCHING})
    """
    touching, described = store.rows(sql, {"since": 0})[0]
    return touching, described


def _note_touching(store: Store, inbox: Inbox) -> None:
    now, since, store_id = (
        store.position(),
        inbox.recall("through") or 0,
        store.value("SELECT store_id FROM internal.store"),
    )
    if since and not has_reached(
        store, inbox.recall("store"), since, datetime.fromisoformat(inbox.recall("at"))
    ):
        since = 0  # another store, or a restored one, which lacks what was delivered
        inbox.db.executescript("DELETE FROM touching; DELETE FROM note; UPDATE waiting SET is_wanted = 0")
    if since < now.change_set_id:
        inbox.add_touching([id for (id,) in store.rows(_TOUCHING, {"since": since})])
        inbox.expire(now.source_time)
        inbox.remember(store=store_id, through=now.change_set_id, at=str(now.applied_at))


def _write(store: Store, rows: pa.Table) -> None:
    """A closed changeset is never replaced by its open record, nor one that `forget` changed by any."""
    chosen, tables = among_keys("osm_changeset", to_numpy(rows["osm_changeset"]))
    with store.transaction():
        closed = f"SELECT osm_changeset FROM internal.osm_changeset WHERE {chosen} AND closed_at NOT NULL"
        scrubbed = (
            f"SELECT osm_changeset FROM internal.osm_changeset WHERE {chosen} AND "
            f"'{FORGOTTEN}' IN tags::VARCHAR"
        )
        news = (
            "SELECT *, internal.hashtags(tags) AS hashtags FROM arrived "
            f"WHERE osm_changeset NOT IN ({scrubbed}) "
            f"AND (closed_at NOT NULL OR osm_changeset NOT IN ({closed}))"
        )
        rows = store.arrow(news, arrived=with_kept_mappers(store, rows), **tables)
        chosen, tables = among_keys("osm_changeset", to_numpy(rows["osm_changeset"]))
        store.execute(f"DELETE FROM internal.osm_changeset WHERE {chosen}", **tables)
        store.append("internal.osm_changeset", rows)
        writes = store.value("SELECT osm_changeset_writes FROM internal.store")
        set_metadata(store, osm_changeset_writes=writes + 1)
    store.save_state()


def _row(
    id: int, mapper: str | None, created_at: float | None, closed_at: float | None, text: str
) -> dict[str, Any]:
    tags = json.loads(text)
    times = (None if each is None else datetime.fromtimestamp(each, UTC) for each in (created_at, closed_at))
    return {
        "osm_changeset": id,
        "mapper": mapper,
        "comment": tags.get("comment"),
        "editor": tags.get("created_by"),
        **dict(zip(("created_at", "closed_at"), times, strict=True)),
        "tags": sorted(tags.items()),
    }


def forget_names(db: Database, names: Names) -> None:
    table = "internal.osm_changeset"
    remove_mappers(db, names, table)
    remove_mentions(db, names, table, editor=TEXT, comment=TEXT, hashtags=LIST_OF_TEXTS, tags=MAP_OF_TEXTS)
    db.execute(_HASHTAGS_LEFT)
