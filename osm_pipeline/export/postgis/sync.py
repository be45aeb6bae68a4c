"""Brings every table of a schema up to the published copy, in one transaction.

A table is copied whole if its product was rebuilt, its input or class changed, or the store was restored to
before the last sync. So it is if it was put back from a dump, a column was altered, or the trigger was off or
bypassed with `session_replication_role`, and if the store's record of changes does not add up.
"""

from collections.abc import Collection

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home
from osm_pipeline.errors import OutOfStep
from osm_pipeline.export.postgis.columns import Column, columns_of, copy_data
from osm_pipeline.export.postgis.connection import Session, in_one_transaction, place_of
from osm_pipeline.export.postgis.target import POSITIONS, Position, Target
from osm_pipeline.export.sync.result import SyncedTable, SyncResult
from osm_pipeline.export.sync.source import NeedsCopy, Source, SourceTable, published
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.model.edges import FEATURES


def sync(
    home: Home,
    url: str,
    schema: str,
    classes: Collection[str],
    tables: Collection[str],
    *,
    full: bool = False,
    progress: Progress = silent,
) -> SyncResult:
    def work(session: Session) -> SyncResult:
        target = Target(session, schema)
        with published(home) as source:
            if not full:
                _refuse_another_store(source, target)
            chosen = _chosen(source, target, classes, tables)
            warnings = [_give_up(target, name) for name in target.positions if name not in chosen]
            synced: list[SyncedTable] = []
            for name, table in chosen.items():
                progress(f"syncing {name}", len(synced), len(chosen))
                synced.append(_sync_table(table, target, full))
                warnings += table.warnings
            newest = source.cursor.change_set_id
            sequence, _ = source.place_in_feed(newest)
            return SyncResult(place_of(session.connection), schema, newest, sequence, synced, warnings)

    return in_one_transaction(url, home.settings.store.lock_wait_seconds, work)


def _refuse_another_store(source: Source, target: Target) -> None:
    for name, position in target.positions.items():
        if target.owns(name) and Cursor.parse(position.cursor).store_id != source.cursor.store_id:
            raise OutOfStep(
                f"The tables in the schema {target.schema} come from another store. Nothing was changed.",
                "Choose another schema with --schema, or replace their rows with `osm-pipeline sync --full`.",
            )


def _chosen(
    source: Source, target: Target, classes: Collection[str], tables: Collection[str]
) -> dict[str, SourceTable]:
    """The named tables and those of earlier syncs, so that none in the schema is left behind."""
    named = source.named(classes, tables, POSITIONS)
    earlier = [name for name in target.positions if target.owns(name) and name in source.tables]
    chosen = {name: source.tables[name] for name in [*earlier, *named] or [FEATURES]}
    for name in chosen:
        target.refuse_if_taken(name)
    return chosen


def _give_up(target: Target, name: str) -> str:
    target.drop(name)
    if target.owns(name):
        return f"{target.schema}.{name} was dropped, because the store no longer has that class or product."
    return f"The table that `sync` made as {target.schema}.{name} is gone, so it is no longer kept."


def _sync_table(table: SourceTable, target: Target, full: bool) -> SyncedTable:
    columns = columns_of(table.db, table.name, is_in_degrees=table.is_in_degrees)
    try:
        synced = _send_changes(table, columns, target, _position_to_go_on_from(table, columns, target, full))
    except NeedsCopy as why:
        synced = _copy_whole(table, columns, target, str(why))
    place = table.source.place_in_feed(table.change_set_id)
    names, cursor = [each.name for each in columns], str(table.source.cursor)
    target.save(Position(table.name, table.change_set_id, *place, synced.rows, cursor, table.version, names))
    return synced


def _position_to_go_on_from(
    table: SourceTable, columns: list[Column], target: Target, full: bool
) -> Position:
    if not target.owns(table.name):
        raise NeedsCopy("the table is new")
    if full:
        raise NeedsCopy("a full sync was asked for")
    if table.name not in target.positions:
        raise NeedsCopy("its position is lost")
    if not target.is_at_its_position(table.name):
        raise NeedsCopy("it does not fit its recorded position, as after the restore of a dump")
    if not target.has_columns(table.name, columns):
        raise NeedsCopy("its columns have changed")
    if not target.is_untouched(table.name):
        raise NeedsCopy("its trigger was off or it was altered, so it may have been edited")
    return target.positions[table.name]


def _send_changes(
    table: SourceTable, columns: list[Column], target: Target, position: Position
) -> SyncedTable:
    deleted = inserted = 0
    for part in table.changes(Cursor.parse(position.cursor), position.version):
        if len(part.groups):
            deleted += target.delete(table.name, part.groups)
            inserted += target.copy(table.name, columns, copy_data(table.db, columns, part.query))
    rows = position.row_count - deleted + inserted
    table.check_count(rows)
    return SyncedTable(table.name, rows, deleted, inserted, None)


def _copy_whole(table: SourceTable, columns: list[Column], target: Target, why: str) -> SyncedTable:
    name = table.name
    if target.owns(name):
        target.empty(name, columns)
    else:
        target.create(name, columns)
    rows = target.copy(name, columns, copy_data(table.db, columns, table.rows))
    target.index(name, columns, table.primary_key, table.indexed)
    before = target.positions.get(name) if target.owns(name) else None
    return SyncedTable(name, rows, before.row_count if before else 0, rows, why)
