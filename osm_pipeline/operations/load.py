"""The first load of an extract, and a reload over an existing store."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.files import move_durably, sha256_of
from osm_pipeline._util.progress import Progress
from osm_pipeline.alerts.collect import collect
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.features.class_views import install_mapping
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.ingest.full_history import FullHistory, Steps, full_history
from osm_pipeline.ingest.join_feed import fold_overlap, has_other_numbers
from osm_pipeline.ingest.rebuild import build_first, builder_for, rebuild
from osm_pipeline.ingest.reload_elements import sync_elements
from osm_pipeline.ingest.stages import Diff
from osm_pipeline.ingest.staging import Staged
from osm_pipeline.ingest.store_feed import feed_at, obtaining
from osm_pipeline.ingest.update import write_elements
from osm_pipeline.ingest.writer import Change, Redo, Writer
from osm_pipeline.lineage.change_sets import Author, ChangeSet, Draft, Move, Source
from osm_pipeline.operations.session import Session
from osm_pipeline.region import recent_diffs
from osm_pipeline.region.request import RegionRequest
from osm_pipeline.region.stage import adopt_region
from osm_pipeline.region.staging import stage_extract, staged_in_scratch
from osm_pipeline.region.zones import Zones, record_region
from osm_pipeline.sources.files.extract import Extract, open_extract
from osm_pipeline.sources.replication import credentials
from osm_pipeline.sources.replication.feed import feed_name
from osm_pipeline.stewardship.corrections import covered_by_corrections
from osm_pipeline.stewardship.guards.judges import RequestJudge, pass_holds
from osm_pipeline.stewardship.holds import refuse_if_held
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store, new_store, open_locked, writing
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.rollback_detection import keep_published
from osm_pipeline.store.row_order import stop_packing
from osm_pipeline.store.schema import set_metadata
from osm_pipeline.store.wal import wal_files


@dataclass(frozen=True)
class _Request:
    location: str  # with its credentials, as is the feed
    extract: Extract
    feed: str | None
    sequence: int | None
    region: RegionRequest
    author: Author
    progress: Progress
    steps: Steps | None


def load(
    session: Session,
    location: str,
    *,
    feed: str | None = None,
    sequence: int | None = None,
    region: str | None = None,
    buffer_km: float | None = None,
    steps: Steps | None = None,
    author: Author,
) -> ChangeSet:
    """Loads the extract at a path or URL. Over an existing store it records only the differences.

    The feed and sequence default to the extract's header. The feed is read only if neither gives a sequence.
    With `steps`, the file is a full history, and the result is the change set of its last step.
    """
    home, progress = session.home, session.progress
    mapping_of(home)  # a mistake in it should not wait for the download
    _refuse_history_over_a_store(home, steps)
    wanted = RegionRequest.read(home, region, buffer_km)
    if not home.store_file.exists():
        wanted.settled(home, None)
    if feed:
        feed_name(feed)
    with obtaining(home, location, progress) as obtained, writing(home) as lock:
        _refuse_history_over_a_store(home, steps)
        extract = open_extract(obtained.path, obtained.source, home.scratch, is_history=bool(steps))
        request = _Request(location, extract, feed or extract.feed, sequence, wanted, author, progress, steps)
        source = Source(obtained.source, sha256_of(obtained.path))
        return (_reload if home.store_file.exists() else _first_load)(session, lock, request, source)


def _first_load(session: Session, lock: WriterLock, request: _Request, source: Source) -> ChangeSet:
    home = session.home
    # It is built in the scratch folder and then renamed, so that an interrupted load leaves no store at all.
    with new_store(home, lock, "loading.duckdb") as store:
        writer = session.writer_of(store)
        if request.steps:
            with full_history(home, request.extract, request.steps, request.progress) as history:
                _load_first_state(writer, request, source, history)
                change_set = _replay(writer, request, source, history)
        else:
            change_set = _load_first_state(writer, request, source, None)
        store.checkpoint()
        FeatureRows(store.index)  # builds it now, so that the first diff does not wait for it
        _remember_credentials(store, request)
    if home.published_file.exists():  # the store was lost, and this is all that is left of its history
        keep_published(home)
    for stale in (home.state_file, *wal_files(home.store_file)):
        stale.unlink(missing_ok=True)
    shutil.rmtree(home.index, ignore_errors=True)
    store.index_folder.rename(home.index)
    move_durably(store.path, home.store_file)
    if home.published_file.exists():
        with open_locked(home, lock, is_new=True):  # or it would seem to have gone back
            pass
    session.report(change_set)
    return change_set


def _load_first_state(
    writer: Writer, request: _Request, source: Source, history: FullHistory | None
) -> ChangeSet:
    store, started_at = writer.store, writer.store.clock()
    extract = history.first_state() if history else request.extract
    staged = stage_extract(store, extract, request.region.settled(store.home, None), request.progress)
    with writer.change_set("initial_load", request.author, started_at=started_at) as change:
        if history:
            history.extent.save(store)
            change.move, time = Move(None, None, None, new_epoch=True), extract.timestamp
        else:
            change.move, time = _find_place(change, request, staged)
        change.source = replace(source, time=time)
        install_mapping(store, mapping_of(store.home))
        build_first(change, request.progress)
        change.draft.counts["elements_changed"] = staged.elements
        _count_elements(change.draft, staged)
        if Zones.read(store):
            record_region(store, change.draft.id)
    return change.recorded


def _replay(writer: Writer, request: _Request, source: Source, history: FullHistory) -> ChangeSet:
    """Applies each step as a diff. The last one also takes the store to its place in the feed."""
    stop_packing(writer.store)
    for step, (until, changes) in enumerate(history.diffs(), start=1):
        request.progress("Applying the history", step, len(history.times))
        with writer.change_set("history", request.author, replace(source, time=until)) as change:
            write_elements(change, Overlay(change), Diff(changes, source, None, step))
            change.move = Move(None, None, None, new_epoch=False)
            if step == len(history.times):
                change.move, time = _find_place(change, request, Staged(0, history.extent, until))
                change.source = replace(source, time=time)
            rebuild(change)
        writer.compact_if_due()
    return change.recorded


def _refuse_history_over_a_store(home: Home, steps: Steps | None) -> None:
    if steps and home.store_file.exists():
        raise BadInput(
            f"{home.path} has a store already, and the past cannot be put before its history.",
            "Load the full history into a new --home.",
        )


def _reload(session: Session, lock: WriterLock, request: _Request, source: Source) -> ChangeSet:
    refuse_if_held(home := session.home)
    with open_locked(home, lock) as store:
        session.notice(collect(store))
        session.reclassify_if_due(writer := session.writer_of(store))
        writer.require_mapping()
        started_at = store.clock()
        request = replace(request, feed=request.feed or store.position().feed)
        earlier, covered = Zones.read(store), covered_by_corrections(store)
        region = request.region.settled(home, earlier)
        with staged_in_scratch(writer.memory.tables, covered, request.extract, region, request.progress) as (
            scratch,
            staged,
        ):
            set_metadata(scratch, mapping_fingerprint="")  # its own change set needs one, and is never read
            with session.writer_of(scratch).change_set("reload") as trial:
                move, time = _find_place(trial, request, staged)
            judge, source = RequestJudge("the reload", source.sha256), replace(source, time=time)
            while True:
                with (
                    suppress(Redo),
                    writer.change_set("reload", request.author, source, started_at=started_at) as change,
                ):
                    pass_holds(change)
                    overlay, before, change.move = judge.begin(change), change.draft.before, move
                    if not (time and before.source_time and time >= before.source_time):
                        # Deletes newer than the extract would make its diffs look stale.
                        overlay.tables.tombstones.drop_all()
                    staged.extent.save(store)
                    request.progress("Comparing with the store", 0, None)
                    sync_elements(store, overlay, scratch)
                    unedited = arrays.NO_KEYS
                    if region or earlier:
                        adopt_region(change, scratch)
                        record_region(store, change.draft.id)
                        unedited = to_numpy(store.arrow(builder_for(change).all_keys)["key"])
                    judge.keep_whole()
                    judge.judge(rebuild(change, unedited))
                    judge.end_its_holds(change)
                    _count_elements(change.draft, staged)
                    _remember_credentials(store, request)
                    break
            return change.recorded


def _count_elements(draft: Draft, staged: Staged) -> None:
    draft.counts["elements_read"] = staged.elements + staged.left_out
    draft.counts["ignored_outside"] = staged.left_out


def _find_place(change: Change, request: _Request, staged: Staged) -> tuple[Move, datetime | None]:
    """The staged elements' place in the feed, and their time. Finding it by time may apply some diffs."""
    store, extract = change.store, request.extract
    staged.extent.save(store)
    recent_diffs.forget(store.home)
    name = feed_name(request.feed) if request.feed else None
    if request.sequence is not None and request.sequence != extract.sequence:
        return Move(
            name, request.sequence, extract.timestamp, new_epoch=True, may_overlap=True
        ), staged.timestamp
    is_in_doubt = Zones.read(store) and request.sequence is None
    if extract.sequence is not None and not (
        is_in_doubt and has_other_numbers(store.home, extract, request.feed)
    ):
        return Move(name, extract.sequence, extract.timestamp, new_epoch=True), staged.timestamp
    if not request.feed:
        return Move(None, None, None, new_epoch=True), staged.timestamp
    if not staged.timestamp:
        raise BadInput(
            "The extract has no sequence and no timestamps, so its place in the feed cannot be found.",
            "Give the sequence that it is current to with --sequence.",
        )
    request.progress("Finding the place in the feed", 0, None)
    reached = fold_overlap(change, Overlay(change), feed_at(store.home, request.feed), staged.timestamp)
    time = max(staged.timestamp, reached.timestamp or staged.timestamp)
    return Move(name, reached.sequence, reached.timestamp, new_epoch=True), time


def _remember_credentials(store: Store, request: _Request) -> None:
    if request.feed:
        credentials.remember(store.home.credentials_file, request.feed)
    if Zones.read(store):  # it is mended from this extract later
        credentials.remember(store.home.credentials_file, request.location)
