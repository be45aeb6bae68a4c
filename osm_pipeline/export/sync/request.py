"""Chooses where a sync goes, from its arguments and the settings."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from osm_pipeline._util.extras import needs_extra
from osm_pipeline._util.object_storage import path_or_url
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.export.sync.result import SyncResult


@dataclass(frozen=True)
class SyncRequest:
    url: str | None
    delta: str | Path | bool
    name: str | None
    classes: Collection[str]
    tables: Collection[str]
    schema: str | None
    full: bool
    remove: bool

    def run(self, home: Home, progress: Progress) -> SyncResult:
        is_postgis = self.url is not None or self.schema is not None
        is_delta = self.delta is not False or self.name is not None or self.remove
        if is_postgis and is_delta:
            raise UsageError(
                "A URL and --schema are for PostGIS, and --delta, --name and --remove are for Delta Lake.",
                "Run `sync` once for each.",
            )
        if is_delta or (home.settings.delta.location and not (is_postgis or home.settings.postgis.url)):
            return self._to_delta(home, progress)
        return self._to_postgis(home, progress)

    def _to_postgis(self, home: Home, progress: Progress) -> SyncResult:
        given = home.settings.postgis
        if not (url := given.url if self.url is None else self.url):
            raise UsageError(
                "There is no database to sync to.",
                "Give its URL, or set postgis.url. For Delta Lake, use --delta.",
            )
        from osm_pipeline.export.postgis.sync import sync

        chosen = self.classes or given.classes, self.tables or given.tables
        schema = given.schema if self.schema is None else self.schema
        return sync(home, url, schema, *chosen, full=self.full, progress=progress)

    def _to_delta(self, home: Home, progress: Progress) -> SyncResult:
        given = home.settings.delta
        location, start = (
            (given.location, home.path) if isinstance(self.delta, bool) else (self.delta, Path())
        )
        if not location or not str(location).strip():
            raise UsageError(
                "There is no place for the Delta tables.", "Give --delta LOCATION, or set delta.location."
            )
        if isinstance(place := path_or_url(location), Path):
            place = start / place.expanduser()
        name = given.name if self.name is None else self.name
        if name is None and home.dagster_name_file.exists():
            name = home.dagster_name_file.read_text()
        if name is None:
            raise UsageError(
                "The region has no name for the Delta tables.", "Give --name REGION, or set delta.name."
            )
        with needs_extra("delta", "`sync --delta`"):
            from osm_pipeline.export.delta.sync import sync

        tables = self.tables if self.remove else self.tables or given.tables
        return sync(
            home, place, name, self.classes, tables, full=self.full, remove=self.remove, progress=progress
        )
