"""Brings one region's rows in every table of a location up to the published copy. The features go first."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from osm_pipeline._util.object_storage import ObjectUrl
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home, real
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.export.delta.features import SharedFeatures
from osm_pipeline.export.delta.lake import Conflict, Lake
from osm_pipeline.export.delta.partitions import Partition, leave
from osm_pipeline.export.delta.positions import Positions, Upkeep
from osm_pipeline.export.delta.records import last_removal, records_of
from osm_pipeline.export.delta.status import STATUS, Reached, Status
from osm_pipeline.export.delta.table import DoesNotFit, ShardedTable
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
    place = _usable(home, place)
    positions = Positions(home, name)
    with positions.locked(), published(home) as source:
        named = [*(f"all_{each}" for each in classes), *tables] if remove else source.named(classes, tables)
        region = _Region(source, Lake(place), positions, full)
        synced = region.remove(named) if remove else region.sync(named, progress)
        newest = source.cursor.change_set_id
        return SyncResult(str(place), name, newest, source.place_in_feed(newest)[0], synced, region.warnings)


def _usable(home: Home, place: Path | ObjectUrl) -> Path | ObjectUrl:
    """deltalake and its readers take a location for a URL, and do not agree on how to decode one."""
    if isinstance(place, Path) and home.owns(place := real(place)):
        raise UsageError(f"{place} belongs to the pipeline.", "Choose another folder for the Delta tables.")
    odd = (
        re.search("[%#?]", str(place)) if isinstance(place, Path) else re.search(r"(?a)[^\w./=-]", place.key)
    )
    if odd:
        raise UsageError(
            f"Delta tables cannot be at {place}, which has {odd[0]!r}.", "Choose a plainer name."
        )
    return place


class _Region:
    def __init__(self, source: Source, lake: Lake, positions: Positions, full: bool) -> None:
        self._source, self._lake, self._positions, self._full = source, lake, positions, full
        self._features = SharedFeatures(source, lake, positions, full=full)
        self._status = Status(source, lake, positions, self._features.confirm_writer)
        self.warnings: list[str] = []

    def sync(self, named: Collection[str], progress: Progress) -> list[SyncedTable]:
        source, status, removal = self._source, self._status, last_removal(self._source)
        earlier = status.products
        products = earlier | {each: None for each in named if each not in (*earlier, FEATURES)}
        chosen = [*records_of(source), *(source.tables[each] for each in products if each in source.tables)]
        progress(f"syncing {FEATURES}", 0, len(chosen) + 1)
        synced = [self._features.sync(lambda: status.save(Reached(), earlier))]
        if products != earlier:  # first, so that no table is ever forgotten with rows in it
            status.save(status.reached, products)

        tables, misfits, reached = [self._features.table], [], dict[str, int | None]()
        for own in chosen:
            progress(f"syncing {own.name}", len(synced), len(chosen) + 1)
            table = self._partition(own.name)
            try:
                partition = Partition(own, table, self._positions, removal)
                synced.append(partition.sync(self._full, self._features.confirm_writer))
            except DoesNotFit as error:  # it must not hold up the rest, nor keep rows that are out of date
                misfits.append(error)
                self._leave([own.name])
                reached |= {own.name: None} if own.name in earlier else {}
                continue
            tables.append(table)
            reached |= {own.name: own.change_set_id} if own.name in products else {}
            self.warnings += own.warnings
        lacking = [each for each in earlier if each not in source.tables]
        self.warnings += [
            f"The region has left {each}, because the store no longer has it." for each in lacking
        ]
        synced += self._leave(lacking)

        newest = source.cursor.change_set_id
        status.save(Reached(newest, *source.place_in_feed(newest), synced[0].rows), reached)
        self._clean(tables, removal)
        if misfits:
            raise BadInput(f"{misfits[0].cause} The other tables were synced.", misfits[0].remedy)
        return synced

    def remove(self, named: Collection[str]) -> list[SyncedTable]:
        """It uses none of this home's rows, so that any home can do it for one that is lost."""
        features, status, name = self._features, self._status, self._positions.region
        if self._positions.is_new_in(features.table):
            raise UsageError(
                f"There is no region {name} in {self._lake.place}.", f"The table `{STATUS}` there lists them."
            )
        if unknown := [each for each in named if each not in status.products]:
            raise UsageError(
                f"The region {name} has no table {unknown[0]!r} that it could leave.",
                f"Choose from: {', '.join(status.products) or 'none'}. Without --table, it leaves all.",
            )
        if named:
            removed = self._leave(named)
            status.save(
                status.reached, {each: at for each, at in status.products.items() if each not in named}
            )
            return removed
        removed = self._leave([*status.products, *(each.name for each in records_of(self._source)), STATUS])
        removed.insert(0, features.leave())
        features.table.purge(self._positions.token_mark)
        return removed

    def _partition(self, name: str) -> ShardedTable:
        return ShardedTable(self._lake, name, self._positions.region)

    def _leave(self, names: Collection[str]) -> list[SyncedTable]:
        tables = filter(ShardedTable.open, map(self._partition, names))
        return [leave(each, self._positions, self._features.confirm_writer) for each in tables]

    def _clean(self, with_text: list[ShardedTable], removal: str) -> None:
        last, now = self._positions.upkeep(self._features.table), time.time()
        if removal != last.purged_after:
            for table in with_text:
                table.purge(self._positions.token_mark)
        if is_due := abs(now - last.vacuumed_at) > VACUUM_EVERY_SECONDS:
            for table in (*with_text, self._features.index.table, self._status.table):
                with suppress(Conflict):  # another region is at it
                    table.vacuum()
        if is_due or removal != last.purged_after:
            self._positions.note_upkeep(
                self._features.table, Upkeep(now if is_due else last.vacuumed_at, removal)
            )
