"""Adds a diff to the outgoing replication folder for each publication that has new change sets.

One sequence may cover many change sets, and its state file gives the last as `cursor`. The first number comes
from the clock, so followers meet a gap if the folder is lost and starts again. Osmosis would miss a
correction unless each timestamp were at least a second after the last, and it fails on two diffs that give an
element the same version. So each change of an element gets a higher one.
"""

from datetime import timedelta

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.errors import PipelineError
from osm_pipeline.lineage.cursor import Cursor, element_timestamp
from osm_pipeline.sources.files.osm_writer import write_changes
from osm_pipeline.sources.replication.outgoing import (
    START_ANEW,
    OutgoingFolder,
    OutgoingState,
    first_sequence,
)
from osm_pipeline.store.elements.in_file_order import outgoing_since
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import read_state, update_state


def extend_outgoing_feed(store: Store) -> str | None:
    """Returns its failure, which `status` reports too. A failure holds up nothing else."""
    state, failure = read_state(store.home), None
    if not state or not state.is_published:
        return None
    if path := store.home.outgoing_folder:
        try:
            with writing_in(path):
                _extend(store, OutgoingFolder(path))
        except PipelineError as error:
            failure = f"The outgoing replication folder is not up to date. {error.cause} {error.remedy}"
    if failure != state.outgoing_error:
        update_state(store.home, outgoing_error=failure)
    return failure


def _extend(store: Store, folder: OutgoingFolder) -> None:
    now, newest = Cursor.newest(store), folder.newest()
    if since := newest and Cursor.parse(newest.cursor):
        since.check(store, START_ANEW)
    if not newest or since != now:
        sequence, moment = newest.sequence + 1 if newest else first_sequence(), element_timestamp(store)
        if since:
            with atomic_write(folder.diff_file(sequence)) as temporary:
                write_changes(temporary, outgoing_since(store, since.change_set_id), moment, compress=True)
        data_time = (store.position().source_time or moment).replace(microsecond=0)
        if newest:  # Osmosis takes a sequence with no later time for one that it has
            data_time = max(data_time, newest.timestamp + timedelta(seconds=1))
        newest = OutgoingState(sequence, data_time, str(now))
    folder.announce(newest)
    folder.remove_up_to(newest.sequence - store.home.settings.replication.keep)
