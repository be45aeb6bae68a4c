"""`Pipeline`: every operation on a home. The command line, Dagster and users' programs all call it.

Each method imports what it needs, so that `status` and `--help` start fast.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from osm_pipeline._util.object_storage import ObjectUrl, path_or_url
from osm_pipeline.errors import UsageError
from osm_pipeline.operations.results import BackupResult, Restored, WriteResult
from osm_pipeline.pipeline.base import Location, listed, valid_actor, valid_region, valid_sequence
from osm_pipeline.pipeline.updating import Updating

if TYPE_CHECKING:
    from datetime import date

    from osm_pipeline.export.postgis.result import SyncResult
    from osm_pipeline.ingest.hold_file import Hold
    from osm_pipeline.lineage.change_sets import ChangeSet
    from osm_pipeline.operations.impact import Impact
    from osm_pipeline.operations.results import ReconcileResult
    from osm_pipeline.operations.status import Status


class Pipeline(Updating):
    """Writes to one home. The methods have the commands' names, and take their flags as keywords.

    A call holds the store's lock only while it runs, so it is safe beside a running service.

    The methods that write a change set share four keywords. `actor` and `note` are recorded on the change
    set, and `actor` defaults to the setting. `no_refresh` and `no_publish` leave the products and the
    readers' copy as they are. A product that fails raises nothing: it is in the result's `failures`.

    Every expected failure is a `PipelineError`, and leaves the store at its last whole change set. Its
    `exit_code` is 2 for a request that makes no sense, 3 for bad input or a missing store, 4 if the store and
    the feed do not fit together, and 5 if a later try may succeed.

    Args:
        home: The store's folder. The default is $OSM_PIPELINE_HOME, or else ./var.
        on_event: Called with each `ChangeSet` as it commits, except a repair's or an automatic pruning's,
            and with each `UpdateResult`. It also gets other objects, which it should ignore.
        progress: Called during long work with a step's name, the work done, and the total if that is known.
    """

    def init(self) -> dict[Path, bool]:
        """Writes commented settings and a mapping, and returns for each file whether it was new."""
        from osm_pipeline.operations.init import write_starting_files

        return write_starting_files(self._home)

    def load(
        self,
        extract: Location,
        *,
        feed: Location | None = None,
        sequence: int | None = None,
        region: Location | None = None,
        buffer_km: float | None = None,
        history_from: str | date | None = None,
        every: str | None = None,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Loads an extract. Over an existing store, it records only the differences.

        Args:
            extract: The path or URL of an .osm.pbf or OSM XML file.
            feed: The folder or URL of its replication feed. The default is in the extract's header.
            sequence: The sequence that the extract is current to. The default is in its header.
            region: The part to keep: a .geojson or .poly file, `W,S,E,N`, or `relation/ID` in the extract.
                The default is the setting, or else the store's region. `none` keeps the whole extract.
            buffer_km: How far around the region elements are kept. The default is 2.
            history_from: For a full-history file: load the state at this date, and then each step since.
            every: The length of those steps, such as 7d, which is the default, or 1mo.

        Raises:
            PipelineError: If the extract or the region cannot be read, or a hold stops a reload.
        """
        from osm_pipeline.ingest.full_history import Steps
        from osm_pipeline.ingest.load import load
        from osm_pipeline.lineage.change_sets import ChangeSet

        if every and history_from is None:
            raise UsageError("--every is the length of a step through a history.", "Give --history-from too.")
        author, feed = self._author(actor, note), os.fspath(feed) if feed else None
        loaded = load(
            self._home,
            os.fspath(extract),
            feed=feed,
            sequence=valid_sequence(sequence),
            region=valid_region(region),
            buffer_km=buffer_km,
            steps=None if history_from is None else Steps.read(history_from, every),
            author=author,
            progress=self._progress,
        )
        self._report(loaded)
        with self._open() as store:
            earlier = "FROM change_set WHERE change_set_id < ? ORDER BY change_set_id"
            steps = store.records(earlier, [loaded.change_set_id]) if loaded.reason == "history" else []
            return self._finish(store, [*(ChangeSet(**row) for row in steps), loaded], no_refresh, no_publish)

    def apply(
        self,
        file: Location,
        *,
        sequence: int | None = None,
        reason: Literal["correction", "survey"] | None = None,
        allow_reuse: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Applies one change file. If its sequence is applied already, the result has no change sets.

        Args:
            file: An .osc or .osc.gz file or, for a local fix, an editor's save.
            sequence: Apply it as this sequence of the feed.
            reason: Apply it as a local fix instead. It needs `actor`.
            allow_reuse: Let the sequence reuse a deleted id. It needs `actor`.

        Raises:
            PipelineError: If the file cannot be read, or the sequence is on hold or would leave a gap.
        """
        from osm_pipeline.ingest.apply import apply_file
        from osm_pipeline.ingest.corrections.transaction import apply_correction

        if (sequence is None) == (reason is None) or reason not in (None, "correction", "survey"):
            raise UsageError(
                "A change file is either a sequence of the feed or a local fix.",
                "Give one of --sequence and --reason. The reason is correction or survey.",
            )
        author, number = self._author(actor, note), valid_sequence(sequence) or 0
        with self._open() as store:
            if reason:
                change_set: ChangeSet | None = apply_correction(store, Path(file), reason, author)
            else:
                change_set = apply_file(store, Path(file), number, author, allow_reuse)
            return self._committed(store, change_set, no_refresh, no_publish)

    def reclassify(
        self,
        *,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Rebuilds the features by the current mapping. Raises PipelineError if the mapping is not valid."""
        from osm_pipeline.ingest.reclassify import reclassify

        author = self._author(actor, note)
        with self._open(upgrade=False) as store:
            return self._committed(store, reclassify(store, author, self._progress), no_refresh, no_publish)

    def switch_feed(
        self,
        feed: Location,
        *,
        sequence: int | None = None,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Follows another feed from now on.

        Args:
            feed: The new feed's folder or URL.
            sequence: The store's place in it. By default, that is found by time.

        Raises:
            PipelineError: If the feed is unreachable or does not fit, or a hold stands.
        """
        from osm_pipeline.ingest.switch_feed import switch_feed

        author = self._author(actor, note)
        with self._open() as store:
            switched = switch_feed(store, os.fspath(feed), valid_sequence(sequence), author)
            return self._committed(store, switched, no_refresh, no_publish)

    def prune(
        self,
        *,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Drops the contents of old rows. Raises PipelineError unless `history.keep_days` is set."""
        from osm_pipeline.lineage.retention import prune

        home, author = self._home, self._author(actor, note)
        if home.settings.history.keep_days is None:
            raise UsageError(
                "History is kept for ever.", f"Set keep_days under [history] in {home.settings_file}."
            )
        with self._open() as store:
            return self._committed(store, prune(store, author), no_refresh, no_publish)

    def refresh(
        self, *, full: bool = False, product: str | Collection[str] | None = None, no_publish: bool = False
    ) -> WriteResult:
        """Brings the products and the readers' copy up to date.

        Args:
            full: Rebuild the products whole, with those that read them.
            product: One name or several. The default is all.

        Raises:
            PipelineError: If there is no such product, or the products' settings are not valid.
        """
        products = [product] if isinstance(product, str) else product or None
        with self._open() as store:
            return self._finish(
                store, [], no_refresh=False, no_publish=no_publish, full=full, products=products
            )

    def reconcile(
        self,
        *,
        deep: bool = False,
        against: Location | None = None,
        repair: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> ReconcileResult:
        """Checks the table against its history. Discrepancies are in the result, and raise nothing.

        Args:
            deep: Also compare the table and the products with a full rebuild.
            against: Also compare with this extract, which must be at the store's sequence. For a store with a
                region, it may also be older.
            repair: Mend what is found, in new change sets.

        Raises:
            PipelineError: If the store's file is damaged, or the extract does not fit.
        """
        from osm_pipeline.operations.reconcile import reconcile

        author, against = self._author(actor, note), os.fspath(against) if against else None
        with self._open() as store:
            result = reconcile(
                store, deep=deep, against=against, repair=repair, author=author, progress=self._progress
            )
            self._report(result)
            # Products must not take up rows that are known to be wrong.
            finished = self._finish(store, [], no_refresh or not result.passed, no_publish)
        return replace(result, failures=finished.failures)

    def status(self) -> Status:
        """The sequence, the lag and each product's watermark. It asks the feed, and waits for no writer."""
        from osm_pipeline.operations.status import status

        return status(self._home)

    def impact(self, file: Location | None = None, *, sequence: int | None = None) -> Impact:
        """What a change refreshes, and why. With no argument, what `refresh` would do. It changes nothing.

        Args:
            file: A change file, for a dry run.
            sequence: An applied sequence, or the feed's next for a dry run.

        Raises:
            PipelineError: If both are given, or the sequence is neither applied nor next.
        """
        from osm_pipeline.operations.impact import impact

        if file and sequence is not None:
            raise UsageError("Both a file and a sequence were given.", "Give one of them.")
        with self._open() as store:
            return impact(store, Path(file) if file else None, valid_sequence(sequence))

    def hold(self, *, sequence: int | None = None, actor: str | None = None, note: str | None = None) -> Hold:
        """Stops upstream changes, at once or from `sequence` on. Raises PipelineError if it is applied."""
        from osm_pipeline.operations.holds import place_hold

        return place_hold(self._home, valid_actor(actor), note, valid_sequence(sequence))

    def resume(
        self,
        *,
        sequence: int | None = None,
        held_by: str | None = None,
        actor: str | None = None,
        note: str | None = None,
    ) -> list[Hold]:
        """Lifts the holds on the earliest held sequence, and returns them.

        Args:
            sequence: Lift the holds on this sequence instead.
            held_by: Lift only a hold that this actor placed.

        Raises:
            PipelineError: If there are holds, and none of them fits.
        """
        from osm_pipeline.operations.holds import resume

        return resume(self._home, valid_actor(actor), note, valid_sequence(sequence), held_by)

    def sync(
        self,
        url: str | None = None,
        *,
        classes: str | Collection[str] = (),
        tables: str | Collection[str] = (),
        schema: str | None = None,
        full: bool = False,
    ) -> SyncResult:
        """Brings tables in PostGIS up to the published change set. It needs the extra `postgis`, and no lock.

        Each argument but `full` defaults to its setting under [postgis]. The tables of earlier calls are
        always included. If there are none, and none is named, it copies the features.

        Args:
            url: The database, as postgresql://USER@HOST:PORT/DATABASE.
            classes: Each gets the table all_NAME, with its typed columns. The flag is `--class`.
            tables: Products, or fact_feature. The flag is `--table`.
            full: Copy every row again, even over those of another store.

        Raises:
            PipelineError: If the tables come from another store, a name is taken by a table that `sync` did
                not make, or the database fails. The tables stay at one whole change set.
        """
        from osm_pipeline.export.postgis.sync import sync

        home = self._home
        given = home.settings.postgis
        if not (url := given.url if url is None else url):
            raise UsageError("There is no database to sync to.", "Give its URL, or set postgis.url.")
        chosen = listed(classes) or given.classes, listed(tables) or given.tables
        schema = given.schema if schema is None else schema
        return sync(home, url, schema, *chosen, full=full, progress=self._progress)

    def backup(self, destination: Location, *, keep: int | None = None) -> BackupResult:
        """Writes a verified copy of the store and its configuration.

        Args:
            destination: The backup's folder, or the URL of an object, such as s3://BUCKET/KEY.
            keep: Write a dated backup inside that folder instead, and keep only the newest so many.

        Raises:
            PipelineError: If the folder holds something else, or the store is damaged.
        """
        from osm_pipeline.operations.backup import backup, backup_keeping, backup_to_object
        from osm_pipeline.operations.backup_manifest import read_manifest

        if keep is not None and keep < 1:
            raise UsageError(
                f"Keeping {keep} backups makes no sense.", "Give --keep 1 or more, or leave it out."
            )
        self._finish_removals()
        if isinstance(place := path_or_url(destination), ObjectUrl):
            url, manifest = backup_to_object(self._home, place, keep)
            return BackupResult(str(url), manifest.sequence, manifest.change_set_id)
        made = backup_keeping(self._home, place, keep) if keep else backup(self._home, place)
        manifest = read_manifest(made)
        return BackupResult(made, manifest.sequence, manifest.change_set_id)

    def restore(
        self, source: Location, *, force: bool = False, no_refresh: bool = False, no_publish: bool = False
    ) -> WriteResult:
        """Verifies a backup, puts it in place and rebuilds the products.

        Args:
            source: A folder or object that `backup` wrote, or a store's own file.
            force: Replace an existing store, which is moved to backups/ in the home.

        Raises:
            PipelineError: If the backup is damaged, or there is a store and no `force`.
        """
        from osm_pipeline.operations.backup import restore

        manifest, replaced = restore(self._home, path_or_url(source), force=force)
        self._report(Restored(manifest.sequence, manifest.change_set_id, replaced))
        with self._open() as store:
            return self._finish(store, [], no_refresh, no_publish)
