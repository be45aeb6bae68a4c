"""Takes from an extract what a region has missed because it was edited beyond the buffer."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec

from osm_pipeline._util.files import sha256_of
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, PipelineError, StoreBusy, UsageError
from osm_pipeline.ingest.store_feed import feed_options
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage import checks
from osm_pipeline.lineage.change_sets import Author, ChangeSet, Source
from osm_pipeline.operations.compare_rebuild import against_extract
from osm_pipeline.operations.repair import repair
from osm_pipeline.operations.results import WriteResult
from osm_pipeline.operations.session import Session
from osm_pipeline.region.mend_schedule import extract_for_mending, mend_status
from osm_pipeline.region.mending_reference import NEWER_EXTRACT, mending_reference
from osm_pipeline.sources.download import Obtained, obtain
from osm_pipeline.sources.files.extract import open_extract
from osm_pipeline.sources.replication import credentials
from osm_pipeline.sources.replication.retry import FEW_RETRIES
from osm_pipeline.stewardship.holds import refuse_if_held
from osm_pipeline.store.live import writing
from osm_pipeline.store.state_file import MendAttempt, State, current_state, update_state


def mend(session: Session, no_refresh: bool = False, no_publish: bool = False) -> WriteResult:
    """No change set is written if nothing was missed."""
    home, author = session.home, session.author(None, "Mending the region from its extract")
    with _attempt(home, current_state(home), session.progress) as obtained, session.open() as writer:
        for each in _take_what_was_missed(writer, obtained, author, session.progress)[-1:]:
            session.report(each)  # the one before it records what was found, and changes nothing
            writer.reported.append(each)
        return session.finish(writer, no_refresh, no_publish)


@contextmanager
def _attempt(home: Home, state: State, progress: Progress) -> Iterator[Obtained]:
    """Gets the extract without the store's lock, and records a failure of that or of the `with` block."""
    if not (before := mend_status(home, state)):
        raise UsageError(
            "The store has no region, so there is nothing to mend.", "Use `reconcile` to check it."
        )
    refuse_if_held(home)
    earlier = state.mend_attempt
    number = earlier.number + 1 if earlier and earlier.extract == before.extract else 1
    attempt = MendAttempt(datetime.now(UTC), before.extract, number, before.error)
    _record(home, attempt)  # first, so that an attempt that gets the process killed is not repeated at once
    obtained = None
    try:
        obtained = _obtain(home, extract_for_mending(home, state), progress)
        yield obtained
    except PipelineError as error:
        with suppress(StoreBusy):
            _record(home, msgspec.structs.replace(attempt, error=f"{error.cause} {error.remedy}"))
        raise
    finally:
        if obtained and obtained.downloaded:
            obtained.path.unlink(missing_ok=True)


def _take_what_was_missed(
    writer: Writer, obtained: Obtained, author: Author, progress: Progress
) -> list[ChangeSet]:
    store, home, source = writer.store, writer.store.home, Source(obtained.source, sha256_of(obtained.path))
    if checks.row_faults(store) or checks.history_faults(store):  # a repair would accept these unseen
        raise BadInput("The table does not agree with its history.", "Run `osm-pipeline reconcile` first.")
    extract = open_extract(obtained.path, obtained.source, home.scratch)
    with mending_reference(writer, extract, source, progress) as reference:
        missed = against_extract(writer, reference, progress)
        refuse_if_held(home)
        change_sets = repair(writer, missed, (reference, source), author, progress) if missed else []
    update_state(home, mended_at=datetime.now(UTC), mend_attempt=None)
    return change_sets


def _obtain(home: Home, location: str, progress: Progress) -> Obtained:
    options = feed_options(home)
    options = replace(options, retries=min(options.retries, FEW_RETRIES))  # the diffs are waiting
    location = credentials.recall(home.credentials_file, location)
    try:
        return obtain(location, home.cache, options, partial(progress, "Downloading"))
    except BadInput as error:
        raise BadInput(error.cause, NEWER_EXTRACT) from None


def _record(home: Home, attempt: MendAttempt) -> None:
    with writing(home):
        update_state(home, mend_attempt=attempt)
