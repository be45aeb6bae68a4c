"""`Pipeline`: every operation on a home. The command line, Dagster and users' programs all call it.

Each method imports what it needs, so that `status` and `--help` start fast.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from osm_pipeline._util.object_storage import path_or_url
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.operations.arguments import (
    Location,
    listed,
    valid_actor,
    valid_day,
    valid_numbers,
    valid_region,
    valid_sequence,
    valid_sequences,
)
from osm_pipeline.operations.results import (
    BackupResult,
    ChangesetsResult,
    RemovalResult,
    Restored,
    RevertResult,
    UpdateResult,
    WriteResult,
)
from osm_pipeline.operations.session import Session

if TYPE_CHECKING:
    from datetime import date

    from osm_pipeline.export.sync.result import SyncResult
    from osm_pipeline.operations.impact import Impact
    from osm_pipeline.operations.results import ReconcileResult
    from osm_pipeline.operations.status import Status
    from osm_pipeline.stewardship.cases import Case
    from osm_pipeline.stewardship.findings import Finding
    from osm_pipeline.stewardship.holds import Hold


class Pipeline:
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

    def __init__(
        self,
        home: Location | None = None,
        *,
        on_event: Callable[[object], None] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._session = Session(Home.at(home).path, on_event or (lambda event: None), progress or silent)

    def init(self, *, preset: str | Collection[str] = ()) -> dict[Path, bool]:
        """Writes commented settings and a mapping, and returns for each file whether it was new.

        Args:
            preset: Presets to copy into the home, where they can be edited.
        """
        from osm_pipeline.operations.init import write_starting_files

        return write_starting_files(self._session.home, [*dict.fromkeys(listed(preset))])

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
        from osm_pipeline.lineage.change_sets import change_sets_before
        from osm_pipeline.operations.load import load

        if every and history_from is None:
            raise UsageError("--every is the length of a step through a history.", "Give --history-from too.")
        loaded = load(
            self._session,
            os.fspath(extract),
            feed=os.fspath(feed) if feed else None,
            sequence=valid_sequence(sequence),
            region=valid_region(region),
            buffer_km=buffer_km,
            steps=None if history_from is None else Steps.read(history_from, every),
            author=self._session.author(actor, note),
        )
        with self._session.open() as writer:
            steps = (
                change_sets_before(writer.store, loaded.change_set_id) if loaded.reason == "history" else []
            )
            return replace(self._session.finish(writer, no_refresh, no_publish), change_sets=[*steps, loaded])

    def update(
        self,
        *,
        until: int | None = None,
        follow: bool = False,
        allow_reuse: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> UpdateResult:
        """Applies the feed's pending sequences in order, each as one change set.

        Args:
            until: The last sequence to apply.
            follow: Keep applying sequences as they appear, and wait out holds and outages. Without `until`,
                the call never returns.
            allow_reuse: Let the next sequence reuse a deleted id. It needs `actor`.

        Raises:
            PipelineError: At a hold, a gap, a bad diff or an unreachable feed. The sequences before it are
                applied, refreshed and published.
        """
        from osm_pipeline.operations.update import Update

        update = Update(
            self._session,
            valid_sequence(until),
            allow_reuse,
            valid_actor(actor),
            note,
            no_refresh,
            no_publish,
        )
        return update.run(follow=follow)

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
        from osm_pipeline.ingest.update import apply_sequence, is_pending, read_file
        from osm_pipeline.stewardship.edit import apply_correction

        if (sequence is None) == (reason is None) or reason not in (None, "correction", "survey"):
            raise UsageError(
                "A change file is either a sequence of the feed or a local fix.",
                "Give one of --sequence and --reason. The reason is correction or survey.",
            )
        author, number = self._session.author(actor, note), valid_sequence(sequence) or 0
        with self._session.open() as writer:
            if reason:
                apply_correction(writer, Path(file), reason, author)
            elif is_pending(writer.store.position(), number):
                diff = replace(read_file(writer.store, Path(file), number), allow_reuse=allow_reuse)
                apply_sequence(writer, diff, author)
            return self._session.finish(writer, no_refresh, no_publish)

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

        author = self._session.author(actor, note)
        with self._session.open(upgrade=False) as writer:
            reclassify(writer, author, self._session.progress)
            return self._session.finish(writer, no_refresh, no_publish)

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
        from osm_pipeline.operations.switch_feed import switch_feed

        author = self._session.author(actor, note)
        with self._session.open() as writer:
            switch_feed(writer, os.fspath(feed), valid_sequence(sequence), author)
            return self._session.finish(writer, no_refresh, no_publish)

    def prune(
        self,
        *,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Drops the contents of old rows. Raises PipelineError unless `history.keep_days` is set."""
        from osm_pipeline.ingest.retention import prune

        author = self._session.author(actor, note)
        with self._session.open() as writer:
            prune(writer, author)
            return self._session.finish(writer, no_refresh, no_publish)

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
        with self._session.open() as writer:
            return self._session.finish(
                writer, no_publish=no_publish, full=full, products=listed(product) if product else None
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

        session, against = self._session, os.fspath(against) if against else None
        author = session.author(actor, note)
        with session.open() as writer:
            result = reconcile(
                writer, deep=deep, against=against, repair=repair, author=author, progress=session.progress
            )
            session.report(result)
            # Products must not take up rows that are known to be wrong.
            finished = session.finish(writer, no_refresh or not result.passed, no_publish)
        return replace(result, failures=finished.failures)

    def status(self) -> Status:
        """The sequence, the lag and each product's watermark. It asks the feed, and waits for no writer."""
        from osm_pipeline.operations.status import status

        return status(self._session.home)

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
        with self._session.open() as writer:
            return impact(writer, Path(file) if file else None, valid_sequence(sequence))

    def hold(self, *, sequence: int | None = None, actor: str | None = None, note: str | None = None) -> Hold:
        """Stops upstream changes, at once or from `sequence` on. Raises PipelineError if it is applied."""
        from osm_pipeline.stewardship.holds import place_hold

        return place_hold(self._session.home, valid_actor(actor), note, valid_sequence(sequence))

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
        from osm_pipeline.stewardship.holds import resume

        return resume(self._session.home, valid_actor(actor), note, valid_sequence(sequence), held_by)

    def revert(
        self,
        *,
        sequence: int | Collection[int] | None = None,
        osm_changeset: int | Collection[int] | None = None,
        mapper: str | Collection[str] | None = None,
        feature: str | Collection[str] = (),
        classes: str | Collection[str] = (),
        dry_run: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> RevertResult:
        """Puts back what some sequences, OSM changesets or mappers changed, as one correction.

        It needs `actor`. An element that someone else has edited since is left alone, with the edits that
        belong with it. They are in the result's `conflicts`.

        Args:
            feature: Only these features, such as way/123, with their parts.
            classes: Only the features of these classes, with their parts. The flag is `--class`.
            dry_run: Change nothing. It needs no actor.

        Raises:
            PipelineError: If the history has no such edits, or cannot supply the state before them.
        """
        from osm_pipeline.stewardship.revert import revert
        from osm_pipeline.stewardship.revert_target import Target

        target = Target(
            tuple(sorted({*valid_sequences(sequence)})),
            tuple(
                sorted({*valid_numbers(() if osm_changeset is None else osm_changeset, "an OSM changeset")})
            ),
            tuple(dict.fromkeys(listed(() if mapper is None else mapper))),
        )
        author, keys = self._session.author(actor, note), [*map(parse_reference, listed(feature))]
        with self._session.open() as writer:
            done = revert(writer, target, keys, listed(classes), author, dry_run)
            written = self._session.finish(writer, no_refresh or dry_run, no_publish or dry_run)
        return RevertResult(**vars(written), **vars(done), dry_run=dry_run)

    def edit(
        self,
        element: str,
        *,
        set: Mapping[str, str] | None = None,
        unset: str | Collection[str] = (),
        delete: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Corrects the tags of an element such as way/123, or deletes it. It needs `actor`.

        Raises:
            PipelineError: If there is no such element or tag, or another feature needs what is to be deleted.
        """
        from osm_pipeline.stewardship.edit import edit

        key, author = parse_reference(element), self._session.author(actor, note)
        with self._session.open() as writer:
            edit(writer, key, set or {}, listed(unset), delete, author)
            return self._session.finish(writer, no_refresh, no_publish)

    def withdraw(
        self,
        correction: int,
        *,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Ends the correction that this change set made. Raises PipelineError if none of it stands."""
        from osm_pipeline.stewardship.withdraw import withdraw

        author = self._session.author(actor, note)
        with self._session.open() as writer:
            withdraw(writer, valid_numbers(correction, "a correction")[0], author)
            return self._session.finish(writer, no_refresh, no_publish)

    def quarantine(self, *, closed: bool = False) -> list[Case]:
        """The open cases, oldest first. With `closed`, the closed ones too."""
        from osm_pipeline.stewardship.cases import cases_in

        with self._session.open() as writer:
            return cases_in(writer.store, closed=closed)

    def accept(
        self,
        cases: int | Collection[int] = (),
        *,
        sequence: int | None = None,
        all: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Lets through the edits of these cases, of those from one sequence, or of all. It needs `actor`.

        Raises:
            PipelineError: If no such case is open.
        """
        from osm_pipeline.stewardship.decide import accept, chosen_cases

        author = self._session.author(actor, note)
        with self._session.open() as writer:
            chosen = chosen_cases(writer.store, valid_numbers(cases, "a case"), valid_sequence(sequence), all)
            accept(writer, chosen, author)
            return self._session.finish(writer, no_refresh, no_publish)

    def reject(
        self,
        cases: int | Collection[int] = (),
        *,
        sequence: int | None = None,
        all: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Keeps the last good state of some open cases, as a correction. They are chosen as for `accept`."""
        from osm_pipeline.stewardship.decide import chosen_cases, reject

        author = self._session.author(actor, note)
        with self._session.open() as writer:
            chosen = chosen_cases(writer.store, valid_numbers(cases, "a case"), valid_sequence(sequence), all)
            reject(writer, chosen, author)
            return self._session.finish(writer, no_refresh, no_publish)

    def findings(
        self,
        *,
        kind: str | Collection[str] = (),
        status: str | Collection[str] = (),
        area: str | Collection[str] = (),
        since: date | str | None = None,
        until: date | str | None = None,
        limit: int | None = None,
    ) -> list[Finding]:
        """What the checks have found, newest first, as the published copy has it.

        Args:
            status: `new`, `open`, `unknown`, `mended` or `dismissed`. `at_edge` and `merged` are no findings.
            area: An administrative area's name, or `relation/ID`.
            since: The first day on which a change brought the finding, by the data's date in UTC.
        """
        from osm_pipeline.operations.reading import open_published
        from osm_pipeline.stewardship.findings import Choice, checks_of, findings_where

        checks_of(home := self._session.home, listed(kind))
        choice = Choice(listed(kind), listed(status), listed(area), valid_day(since), valid_day(until))
        window = "" if limit is None else f"LIMIT {valid_numbers(limit, 'findings')[0]}"
        with open_published(home) as db:
            return findings_where(db, *choice.condition(db), window)

    def dismiss(
        self,
        findings: int | Collection[int],
        *,
        undo: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> WriteResult:
        """Marks findings as no fault, or with `undo` opens them again. It needs `actor`.

        Raises:
            PipelineError: If one of them is unknown, mended, or so already.
        """
        from osm_pipeline.stewardship.findings import dismiss

        author = self._session.author(actor, note)
        with self._session.open() as writer:
            dismiss(writer, valid_numbers(findings, "a finding"), author, undo=undo)
            return self._session.finish(writer, no_refresh, no_publish)

    def changesets(
        self, file: Location | None = None, *, no_refresh: bool = False, no_publish: bool = False
    ) -> ChangesetsResult:
        """Reads OSM changesets from a dump at a path or URL, or else catches up with `changesets.feed`.

        Raises:
            PipelineError: If the file or the feed cannot be read.
        """
        from osm_pipeline.operations.changesets import read_changesets

        return read_changesets(self._session, os.fspath(file) if file else None, no_refresh, no_publish)

    def redact(
        self,
        element: str,
        *,
        version: int | Collection[int],
        actor: str | None = None,
        note: str | None = None,
    ) -> RemovalResult:
        """Removes the contents of old versions of an element for good. It writes the whole store anew.

        Raises:
            PipelineError: If `actor` is missing, or a version is unknown or still in use.
        """
        from osm_pipeline.operations.removal import redact

        key, versions = parse_reference(element), valid_numbers(version, "a version")
        return redact(self._session, key, versions, self._session.author(actor, note))

    def forget(
        self, *, mapper: str | Collection[str], actor: str | None = None, note: str | None = None
    ) -> RemovalResult:
        """Removes one name or several for good, also from later diffs. It writes the whole store anew.

        Raises:
            PipelineError: If `actor` is missing, or the store lacks one of the mappers.
        """
        from osm_pipeline.operations.removal import forget

        return forget(self._session, [*dict.fromkeys(listed(mapper))], self._session.author(actor, note))

    def sync(
        self,
        url: str | None = None,
        *,
        delta: str | Path | bool = False,
        name: str | None = None,
        classes: str | Collection[str] = (),
        tables: str | Collection[str] = (),
        schema: str | None = None,
        full: bool = False,
        remove: bool = False,
    ) -> SyncResult:
        """Brings tables in PostGIS or in Delta Lake up to the published change set, beside any writer.

        It needs the extra `postgis` or `delta`. The arguments default to the settings of that name. The
        tables of earlier calls are always included. Delta Lake always gets the features and their change
        records, and PostGIS gets the features if no table is named.

        Args:
            url: The database, as postgresql://USER@HOST:PORT/DATABASE.
            delta: The folder or bucket of the Delta tables, or True for the setting delta.location.
            name: This region's name in the Delta tables.
            classes: Each gets the table all_NAME, with its typed columns. The flag is `--class`.
            tables: Products, or fact_feature. The flag is `--table`.
            full: Copy every row again, even over those of another store or home.
            remove: Take the region out of the Delta tables, or only out of those that are named.

        Raises:
            PipelineError: If the tables come from another store, a name is taken by a table that `sync` did
                not make, or the other side fails. Each table stays at one whole change set.
        """
        from osm_pipeline.export.sync.request import SyncRequest

        request = SyncRequest(url, delta, name, listed(classes), listed(tables), schema, full, remove)
        return request.run(self._session.home, self._session.progress)

    def backup(self, destination: Location, *, keep: int | None = None) -> BackupResult:
        """Writes a verified copy of the store and its configuration.

        Args:
            destination: The backup's folder, or the URL of an object, such as s3://BUCKET/KEY.
            keep: Write a dated backup inside that folder instead, and keep only the newest so many.

        Raises:
            PipelineError: If the folder holds something else, or the store is damaged.
        """
        from osm_pipeline.operations.backup import back_up

        return back_up(self._session, path_or_url(destination), keep)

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

        manifest, replaced = restore(self._session.home, path_or_url(source), force=force)
        self._session.report(Restored(manifest.sequence, manifest.change_set_id, replaced))
        with self._session.open() as writer:
            return self._session.finish(writer, no_refresh, no_publish)
