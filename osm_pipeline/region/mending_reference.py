"""What a region should hold: the extract, then the diffs since, and on top the store's own elements.

The store gets every edit of what it holds, so an extract can tell it only what it lacks. With its own
elements on top, not even a cut-off or wrong extract can delete one, or take it back.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import reduce

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.errors import BadInput, DiffsExpired, TryLater
from osm_pipeline.ingest.join_feed import start_of_overlap
from osm_pipeline.ingest.staging import newest_time
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.ingest.update import read_diffs
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Source
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, type_of
from osm_pipeline.region.later_diffs import LaterDiffs, newest_in
from osm_pipeline.region.request import RegionRequest
from osm_pipeline.region.staging import staged_in_scratch
from osm_pipeline.region.zones import Zones
from osm_pipeline.sources.files.extract import Extract, read_batches
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.live import Store

MOST_DIFFS, MOST_ELEMENTS = 15_000, 30_000_000  # either is about ten days of the planet's minutely feed
_MOST_LACKING = 0.1  # of the features
_SAME_STATE = timedelta(hours=1)  # equal numbers further apart belong to different feeds
NEWER_EXTRACT = "Set `extract` under [mend] to a whole extract that is kept current, or every_days to 0."
_SEQUENCE_OF_LOAD = """
    SELECT max(sequence) FROM change_set
    WHERE source_sha256 = ? AND epoch = ? AND reason IN ('initial_load', 'reload')
"""


@contextmanager
def mending_reference(
    writer: Writer, extract: Extract, source: Source, progress: Progress
) -> Iterator[Store]:
    store, tables, covered = writer.store, writer.memory.tables, writer.stages.covered(writer.store)
    zones, features = Zones.read(store), to_numpy(store.arrow("SELECT feature_key FROM fact_feature")[0])
    assert zones
    sequences = range(_place_of(store, extract, source, progress) + 1, (store.position().sequence or 0) + 1)
    progress("Reading the diffs since the extract", 0, None)
    later = LaterDiffs(
        _diffs(store, extract, sequences),
        store.home.scratch / "later-diffs",
        _own(tables.as_now(run_of(covered))),
    )
    with staged_in_scratch(tables, covered, extract, RegionRequest.keeping(zones, later), progress) as (
        scratch,
        _,
    ):
        _refuse_if_lacking(extract, features, later.added(by_diffs=False))
        yield scratch


def _place_of(store: Store, extract: Extract, source: Source, progress: Progress) -> int:
    """A sequence of the store's feed, whose later diffs hold every edit that the extract may lack."""
    position, name = store.position(), extract.file.origin
    loaded_at: int | None = store.value(_SEQUENCE_OF_LOAD, [source.sha256, position.epoch])
    moment = extract.timestamp or _newest_edit(store, extract, progress)
    if loaded_at is None and moment and position.source_time:
        if extract.sequence == position.sequence and abs(moment - position.source_time) < _SAME_STATE:
            return position.sequence or 0
        if moment > position.source_time:
            raise TryLater(
                f"{name} is of {moment:%Y-%m-%d %H:%M} UTC, and the store only of "
                f"{position.source_time:%Y-%m-%d %H:%M} UTC.",
                "It is tried again when the feed has had time to catch up.",
            )
    if moment:
        try:
            if (
                start := start_of_overlap(feed_of(store.home, position), moment)
            ).timestamp or loaded_at is None:
                return start.sequence if loaded_at is None else min(start.sequence, loaded_at)
        except DiffsExpired:
            if loaded_at is None:
                raise
    if loaded_at is None:
        raise BadInput(f"{name} has no timestamps, so its place in the feed cannot be found.", NEWER_EXTRACT)
    return loaded_at


def _newest_edit(store: Store, extract: Extract, progress: Progress) -> datetime | None:
    batches = read_batches(extract, store.home.settings.limits, progress)
    return reduce(newest_time, (each.elements for each in batches), None)


def _diffs(store: Store, extract: Extract, sequences: range) -> Iterator[pa.Table]:
    too_old = BadInput(
        f"{extract.file.origin} is too old: the {len(sequences):,} diffs since are too much to read again.",
        NEWER_EXTRACT,
    )
    if len(sequences) > MOST_DIFFS:
        raise too_old
    with read_diffs(store.home, feed_of(store.home, store.position()), sequences) as diffs:
        elements = 0
        for each in diffs:
            if (elements := elements + len(each.changes)) > MOST_ELEMENTS:
                raise too_old
            yield newest_in(each)


def _own(tables: ElementTables) -> Iterator[pa.Table]:
    for keys in tables.all_keys():
        elements = tables.current(keys)
        yield as_elements(elements.filter(elements["visible"]))


def _refuse_if_lacking(extract: Extract, features: Ints, unconfirmed: Ints) -> None:
    """Such an extract would do no harm, but it would pass for proof that nothing is missing."""
    is_lacking = arrays.among(features, unconfirmed)
    kinds = type_of(features)
    # A file that is cut off between two blocks may lack only its relations, which are few.
    gone = [
        kind for kind in (NODE, WAY, RELATION) if (kinds == kind).any() and is_lacking[kinds == kind].all()
    ]
    if gone or is_lacking.sum() > _MOST_LACKING * len(features):
        raise BadInput(
            f"{extract.file.origin} is cut off, or of another place: it lacks "
            f"{is_lacking.sum():,} of the region's {len(features):,} features.",
            NEWER_EXTRACT,
        )
