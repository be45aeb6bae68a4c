"""`Pipeline`'s methods for a steward."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

from osm_pipeline.errors import UsageError
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.operations.results import ChangesetsResult, RemovalResult, RevertResult, WriteResult
from osm_pipeline.pipeline.base import Location, PipelineBase, listed, valid_sequence

if TYPE_CHECKING:
    from osm_pipeline.lineage.cases import Case


class Stewardship(PipelineBase):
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
        from osm_pipeline.ingest.corrections.revert_target import Target
        from osm_pipeline.operations.revert import revert

        sequences = (
            sequence if isinstance(sequence, Collection) and not isinstance(sequence, str) else [sequence]
        )
        target = Target(
            tuple(sorted({each for each in map(valid_sequence, sequences) if each is not None})),
            tuple(sorted({*_numbers(() if osm_changeset is None else osm_changeset, "an OSM changeset")})),
            tuple(dict.fromkeys(listed(() if mapper is None else mapper))),
        )
        author = self._author(actor, note)
        keys = [*map(parse_reference, listed(feature))]
        with self._open() as store:
            done = revert(store, target, keys, listed(classes), author, dry_run)
            written = self._committed(store, done.change_set, no_refresh or dry_run, no_publish or dry_run)
        found: dict[str, Any] = {name: getattr(done, name) for name in ("elements", "features", "conflicts")}
        return RevertResult(**vars(written), **found, dry_run=dry_run)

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
        from osm_pipeline.ingest.corrections.edit import edit

        key, author = parse_reference(element), self._author(actor, note)
        with self._open() as store:
            edited = edit(store, key, set or {}, listed(unset), delete, author)
            return self._committed(store, edited, no_refresh, no_publish)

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
        from osm_pipeline.ingest.corrections.withdraw import withdraw

        change_set_id, author = _numbers(correction, "a correction")[0], self._author(actor, note)
        with self._open() as store:
            withdrawn, warnings = withdraw(store, change_set_id, author)
            result = self._committed(store, withdrawn, no_refresh, no_publish)
        result.warnings.extend(self._noticed(warnings))
        return result

    def quarantine(self, *, closed: bool = False) -> list[Case]:
        """The open cases, oldest first. With `closed`, the closed ones too."""
        from osm_pipeline.lineage.cases import cases_in

        with self._open() as store:
            return cases_in(store, closed=closed)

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
        from osm_pipeline.ingest.corrections.decide import accept, chosen_cases

        with self._open() as store:
            chosen = chosen_cases(store, _numbers(cases, "a case"), valid_sequence(sequence), all)
            accepted, warnings = accept(store, chosen, self._author(actor, note))
            result = self._committed(store, accepted, no_refresh, no_publish)
        result.warnings.extend(self._noticed(warnings))
        return result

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
        from osm_pipeline.ingest.corrections.decide import chosen_cases, reject

        with self._open() as store:
            chosen = chosen_cases(store, _numbers(cases, "a case"), valid_sequence(sequence), all)
            return self._committed(
                store, reject(store, chosen, self._author(actor, note)), no_refresh, no_publish
            )

    def changesets(
        self, file: Location | None = None, *, no_refresh: bool = False, no_publish: bool = False
    ) -> ChangesetsResult:
        """Reads OSM changesets from a dump at a path or URL, or else catches up with `changesets.feed`.

        Raises:
            PipelineError: If the file or the feed cannot be read.
        """
        from osm_pipeline.ingest.changesets.deliver import coverage, deliver
        from osm_pipeline.ingest.changesets.fetch import catch_up, read_dump
        from osm_pipeline.ingest.changesets.inbox import open_inbox

        home, warnings = self._home, []
        if file:
            with self._open() as store, open_inbox(home):
                deliver(store)  # tells the inbox which changesets touch the store
                source_time = store.position().source_time
            read_dump(home, os.fspath(file), source_time, self._progress)
        elif home.settings.changesets.feed:
            warnings = self._noticed(catch_up(home))
        else:
            raise UsageError(
                "There is nothing to read.", f"Give a file, or set changesets.feed in {home.settings_file}."
            )
        with self._open() as store:
            written = self._finish(store, [], no_refresh, no_publish)
            touching, described = coverage(store)
        written.warnings.extend(warnings)
        return ChangesetsResult(**vars(written), touching=touching, described=described)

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
        from osm_pipeline.ingest.corrections.transaction import require_actor
        from osm_pipeline.operations.removal import redact

        key, versions = parse_reference(element), _numbers(version, "a version")
        if not versions:
            raise UsageError("No version was given.", "Give --version N.")
        require_actor(author := self._author(actor, note), "A redaction")
        return self._remove(lambda store: redact(store, key, versions, author))

    def forget(
        self, *, mapper: str | Collection[str], actor: str | None = None, note: str | None = None
    ) -> RemovalResult:
        """Removes one name or several for good, also from later diffs. It writes the whole store anew.

        Raises:
            PipelineError: If `actor` is missing, or the store lacks one of the mappers.
        """
        from osm_pipeline.ingest.corrections.transaction import require_actor
        from osm_pipeline.operations.removal import forget

        if not (mappers := [*dict.fromkeys(listed(mapper))]):
            raise UsageError("No mapper was given.", "Give --mapper NAME.")
        require_actor(author := self._author(actor, note), "Forgetting a name")
        return self._remove(lambda store: forget(store, mappers, author))


def _numbers(given: Any, what: str) -> list[int]:
    """They may be NumPy's, from a Reader's DataFrame."""
    numbers = [given] if isinstance(given, str) or not isinstance(given, Collection) else [*given]
    if bad := [each for each in numbers if not (isinstance(each, Integral) and 0 < int(each) < 2**63)]:
        raise UsageError(f"{bad[0]!r} cannot be the number of {what}.", "Give a whole number from 1 on.")
    return [*map(int, numbers)]
