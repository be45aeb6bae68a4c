"""Brings one region's rows in every table of a location up to the published copy. The features go first."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from osm_pipeline._util.object_storage import ObjectUrl
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home, real
from osm_pipeline.errors import UsageError
from osm_pipeline.export.delta.features import SharedFeatures
from osm_pipeline.export.delta.lake import Conflict, Lake
from osm_pipeline.export.delta.partitions import Partition, leave
from osm_pipeline.export.delta.positions import Positions, Upkeep
from osm_pipeline.export.delta.records import STATUS, Status, last_removal, records_of
from osm_pipeline.export.delta.table import ShardedTable
from osm_pipeline.export.sync.result import SyncedTable, SyncResult
from osm_pipeline.export.sync.source import Source, published
from osm_pipeline.model.edges import FEATURES

VACUUM_EVERY_SECONDS = 3600
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,62}", re.ASCII)


def sync(
    home: Home,
    place: Path | ObjectUrl,
    name: str,
    classes: Collection[str],
    tables: Collection[str],
    *,
    full: bool,
    remove: bool,
    progress: Progress,
) -> SyncResult:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a region.", "Use up to 63 letters a to z, digits, _ and -.")
    if isinstance(place, Path) and home.owns(place := real(place)):
        raise UsageError(f"{place} belongs to the pipeline.", "Choose another folder for the Delta tables.")
    positions = Positions(home, str(place), name)
    with positions.locked(), published(home) as source:
        named = [*(f"all_{each}" for each in classes), *tables] if remove else source.named(classes, tables)
        region = _Region(source, Lake(place), positions, full)
        if remove and not named:
            synced, warnings = region.leave(), list[str]()
        else:
            synced, warnings = region.sync(region.without(named) if remove else region.with_(named), progress)
        newest = source.cursor.change_set_id
        return SyncResult(str(place), name, newest, source.place_in_feed(newest)[0], synced, warnings)


class _Region:
    def __init__(self, source: Source, lake: Lake, positions: Positions, full: bool) -> None:
        self._source, self._lake, self._positions, self._full = source, lake, positions, full
        self._features = SharedFeatures(source, lake, positions, full=full)
        self._status = ShardedTable(lake, STATUS, positions.region)
        self._earlier: dict[str, int] = {}  # the products of earlier syncs, which stay chosen
        if self._status.open():
            for rows in self._status.read(self._status.shards):
                self._earlier = dict(rows["tables"][0].as_py())

    def with_(self, named: Collection[str]) -> list[str]:
        return [each for each in dict.fromkeys([*self._earlier, *named]) if each != FEATURES]

    def without(self, named: Collection[str]) -> list[str]:
        if unknown := [each for each in named if each not in self._earlier]:
            raise UsageError(
                f"The region {self._positions.region} has no table {unknown[0]!r} that it could leave.",
                f"Choose from: {', '.join(self._earlier) or 'none'}. Without --table, it leaves all tables.",
            )
        return [each for each in self._earlier if each not in named]

    def sync(self, names: Collection[str], progress: Progress) -> tuple[list[SyncedTable], list[str]]:
        source, features, removal = self._source, self._features, last_removal(self._source)
        chosen = [source.tables[each] for each in names if each in source.tables]
        partitions = [
            Partition(
                each, ShardedTable(self._lake, each.name, self._positions.region), self._positions, removal
            )
            for each in (*records_of(source), *chosen)
        ]
        progress(f"syncing {FEATURES}", 0, len(partitions) + 1)
        synced = [features.sync(lambda: self._report(None, self._earlier))]
        for each in partitions:
            progress(f"syncing {each.table.name}", len(synced), len(partitions) + 1)
            synced.append(each.sync(self._full, features.confirm_writer))
        warnings = [warning for each in chosen for warning in each.warnings]
        lacking = [each for each in names if each not in source.tables]
        warnings += [f"The region has left {each}, because the store no longer has it." for each in lacking]
        synced += self._leave([each for each in self._earlier if each in lacking or each not in names])
        self._report(synced[0].rows, {each.name: each.change_set_id for each in chosen})
        self._clean([features.table, *(each.table for each in partitions)], removal)
        return synced, warnings

    def leave(self) -> list[SyncedTable]:
        features = self._features
        if self._positions.is_new_in(features.table):
            raise UsageError(
                f"There is no region {self._positions.region} in {self._lake.place}.",
                f"The table `{STATUS}` there lists the regions.",
            )
        removed = self._leave([*self._earlier, *(each.name for each in records_of(self._source)), STATUS])
        removed.insert(0, features.leave())
        features.table.purge(self._positions.token_mark)
        return removed

    def _leave(self, names: Collection[str]) -> list[SyncedTable]:
        tables = [ShardedTable(self._lake, each, self._positions.region) for each in names]
        return [leave(each, self._positions, self._features.confirm_writer) for each in tables if each.open()]

    def _report(self, features: int | None, tables: dict[str, int]) -> None:
        status = Partition(Status(self._source, features, tables), self._status, self._positions, "")
        status.sync(self._full, self._features.confirm_writer)

    def _clean(self, with_text: list[ShardedTable], removal: str) -> None:
        last, now = self._positions.upkeep, time.time()
        if removal != last.purged_after:
            for table in with_text:
                table.purge(self._positions.token_mark)
        if is_due := abs(now - last.vacuumed_at) > VACUUM_EVERY_SECONDS:
            for table in (*with_text, self._features.index.table, self._status):
                with suppress(Conflict):  # another region is at it
                    table.vacuum()
        if is_due or removal != last.purged_after:
            self._positions.upkeep = Upkeep(now if is_due else last.vacuumed_at, removal)
