"""The first load of an extract, and a reload over an existing store."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import cast

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.files import move_durably, sha256_of
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.features.rebuild import ALL_KEYS
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest.compaction import compact_if_due
from osm_pipeline.ingest.corrections.keep_whole import keep_whole
from osm_pipeline.ingest.diff_reader import fold_overlap
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.full_history import FullHistory, Steps, full_history
from osm_pipeline.ingest.guards.gate import Gate
from osm_pipeline.ingest.hold_file import forget, recording_releases, refuse_if_held, released_holds
from osm_pipeline.ingest.overlay import covered_by_corrections
from osm_pipeline.ingest.place_in_feed import has_other_numbers
from osm_pipeline.ingest.rebuild_features import all_batches, propagate
from osm_pipeline.ingest.reclassify import install_mapping, mapping_in_force
from osm_pipeline.ingest.region import recent_diffs
from osm_pipeline.ingest.region.request import RegionRequest
from osm_pipeline.ingest.region.staging import adopt_region, record_region, stage_region
from osm_pipeline.ingest.reload_elements import sync_elements
from osm_pipeline.ingest.staging import Staged, stage
from osm_pipeline.ingest.store_feed import feed_at, obtaining
from osm_pipeline.ingest.upstream import write_diff
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Draft, Move, Source
from osm_pipeline.lineage.feature_writer import write_first
from osm_pipeline.sources.files.extract import Extract, open_extract
from osm_pipeline.sources.replication import credentials
from osm_pipeline.sources.replication.feed import feed_name
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.elements.tombstones import forget_tombstones
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.rollback_detection import keep_published
from osm_pipeline.store.row_order import stop_packing
from osm_pipeline.store.state_file import read_state
from osm_pipeline.store.wal import wal_files
from osm_pipeline.store.writer import Store, new_store, open_locked, scratch_store, writing


@dataclass(frozen=True)
class _Request:
    extract: Extract
    feed: str | None  # with its credentials, if any
    sequence: int | None
    region: RegionRequest
    author: Author
    progress: Progress
    steps: Steps | None


def load(
    home: Home,
    location: str,
    *,
    feed: str | None = None,
    sequence: int | None = None,
    region: str | None = None,
    buffer_km: float | None = None,
    steps: Steps | None = None,
    author: Author = SERVICE,
    progress: Progress = silent,
) -> ChangeSet:
    """Loads the extract at a path or URL. Over an existing store it records only the differences.

    The feed and sequence default to the extract's header. The feed is read only if neither gives a sequence.
    With `steps`, the file is a full history, and the result is the change set of its last step.
    """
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
        request = _Request(extract, feed or extract.feed, sequence, wanted, author, progress, steps)
        source = Source(obtained.source, sha256_of(obtained.path))
        change_set = (_reload if home.store_file.exists() else _first_load)(home, lock, request, source)
        if (state := read_state(home)) and state.region:  # it is mended from this extract later
            credentials.remember(home.credentials_file, location)
    return change_set


@contextmanager
def staged_in_scratch(
    store: Store, extract: Extract, region: RegionRequest | None, progress: Progress
) -> Iterator[tuple[Store, Staged]]:
    """The extract's elements, or those that the region needs, in a scratch store."""
    if region:
        corrected = to_numpy(covered_by_corrections(store)["key"])
        region = replace(region, corrected=ElementTables(store).current(corrected))
    with scratch_store(store, "staged.duckdb") as scratch:
        yield scratch, _stage(scratch, extract, region, progress)


def _stage(store: Store, extract: Extract, region: RegionRequest | None, progress: Progress) -> Staged:
    with store.transaction():
        return stage_region(store, extract, region, progress) if region else stage(store, extract, progress)


def _first_load(home: Home, lock: WriterLock, request: _Request, source: Source) -> ChangeSet:
    # It is built in the scratch folder and then renamed, so that an interrupted load leaves no store at all.
    with new_store(home, lock, "loading.duckdb") as store:
        if request.steps:
            with full_history(home, request.extract, request.steps, request.progress) as history:
                _load_first_state(store, request, source, history)
                change_set = _replay(store, request, source, history)
        else:
            change_set = _load_first_state(store, request, source, None)
        store.checkpoint()
        FeatureRows(store.index)  # builds it now, so that the first diff does not wait for it
    _remember_credentials(home, request)
    if home.published_file.exists():  # the store was lost, and this is all that is left of its history
        keep_published(home)
    for stale in (home.state_file, *wal_files(home.store_file)):
        stale.unlink(missing_ok=True)
    shutil.rmtree(home.index, ignore_errors=True)
    store.index_folder.rename(home.index)
    move_durably(store.path, home.store_file)
    with open_locked(home, lock, is_new=True):  # writes the state file
        return change_set


def _load_first_state(
    store: Store, request: _Request, source: Source, history: FullHistory | None
) -> ChangeSet:
    draft, extract = Draft(store), history.first_state() if history else request.extract
    staged = _stage(store, extract, request.region.settled(store.home, None), request.progress)
    with store.transaction():
        if history:
            history.extent.save(store)
            move, time = Move(None, None, None, new_epoch=True), extract.timestamp
        else:
            move, time = _find_place(ElementWriter(draft), request, staged)
        install_mapping(store, mapping := mapping_of(store.home))
        write_first(draft, all_batches(store, mapping, request.progress))
        draft.counts["elements_changed"] = staged.elements
        _count_elements(draft, staged)
        if Zones.of(store):
            record_region(store, draft.id)
        return draft.close("initial_load", request.author, replace(source, time=time), move)


def _replay(store: Store, request: _Request, source: Source, history: FullHistory) -> ChangeSet:
    """Applies each step as a diff. The last one also takes the store to its place in the feed."""
    mapping = mapping_of(store.home)
    stop_packing(store)
    for step, (until, changes) in enumerate(history.diffs(), start=1):
        request.progress("Applying the history", step, len(history.times))
        with store.transaction():
            writer = ElementWriter(Draft(store))
            write_diff(writer, changes, str(source.name), None, step)
            move, time = Move(None, None, None, new_epoch=False), cast(datetime | None, until)
            if step == len(history.times):
                move, time = _find_place(writer, request, Staged(0, history.extent, until))
            propagate(writer, mapping)
            change_set = writer.draft.close("history", request.author, replace(source, time=time), move)
        compact_if_due(store)
    return change_set


def _refuse_history_over_a_store(home: Home, steps: Steps | None) -> None:
    if steps and home.store_file.exists():
        raise BadInput(
            f"{home.path} has a store already, and the past cannot be put before its history.",
            "Load the full history into a new --home.",
        )


def _reload(home: Home, lock: WriterLock, request: _Request, source: Source) -> ChangeSet:
    refuse_if_held(home)
    released = released_holds(home)
    with open_locked(home, lock) as store:
        mapping, started_at = mapping_in_force(store), store.clock()
        request = replace(request, feed=request.feed or store.position().feed)
        region = request.region.settled(home, Zones.of(store))
        with staged_in_scratch(store, request.extract, region, request.progress) as (scratch, staged):
            with scratch.transaction():
                move, time = _find_place(ElementWriter(Draft(scratch)), request, staged)
            gate = Gate(store, "the reload", source.sha256)

            @store.transaction()
            def attempt() -> ChangeSet:
                writer = ElementWriter(draft := Draft(store, started_at))
                gate.begin(writer)
                if not (time and draft.before.source_time and time >= draft.before.source_time):
                    # The extract may be older than these deletes, and they would make its diffs look stale.
                    forget_tombstones(store)
                staged.extent.save(store)
                request.progress("Comparing with the store", 0, None)
                sync_elements(writer, scratch)
                unedited = arrays.NO_KEYS
                if region or writer.zones_before:
                    adopt_region(store, scratch)
                    record_region(store, draft.id)
                    unedited = to_numpy(store.arrow(ALL_KEYS)["key"])
                keep_whole(writer, mapping)
                lost_areas = propagate(writer, mapping, unedited)
                author = gate.judge(lost_areas, recording_releases(request.author, released))
                _count_elements(draft, staged)
                _remember_credentials(home, request)
                return draft.close("reload", author, replace(source, time=time), move)

            change_set = gate.run(attempt)
        forget(home, released)
        store.save_state()
    return change_set


def _count_elements(draft: Draft, staged: Staged) -> None:
    draft.counts["elements_read"] = staged.elements + staged.left_out
    draft.counts["ignored_outside"] = staged.left_out


def _find_place(writer: ElementWriter, request: _Request, staged: Staged) -> tuple[Move, datetime | None]:
    """The staged elements' place in the feed, and their time. Finding it by time may apply some diffs."""
    store, extract = writer.tables.store, request.extract
    staged.extent.save(store)
    recent_diffs.forget(store.home)
    name = feed_name(request.feed) if request.feed else None
    if request.sequence is not None and request.sequence != extract.sequence:
        return Move(
            name, request.sequence, extract.timestamp, new_epoch=True, may_overlap=True
        ), staged.timestamp
    is_in_doubt = Zones.of(store) and request.sequence is None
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
    reached = fold_overlap(writer, feed_at(store.home, request.feed), staged.timestamp)
    time = max(staged.timestamp, reached.timestamp or staged.timestamp)
    return Move(name, reached.sequence, reached.timestamp, new_epoch=True), time


def _remember_credentials(home: Home, request: _Request) -> None:
    if request.feed:
        credentials.remember(home.credentials_file, request.feed)
