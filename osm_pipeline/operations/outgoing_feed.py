"""Adds a diff to the outgoing replication folder for each publication that has new change sets."""

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.errors import BadInput, PipelineError
from osm_pipeline.lineage.element_changes import element_timestamp, history_mark
from osm_pipeline.sources.files.osm_writer import write_changes
from osm_pipeline.sources.replication.outgoing import START_ANEW, OutgoingFolder, OutgoingState
from osm_pipeline.store.elements.in_file_order import written_since
from osm_pipeline.store.state_file import read_state, update_state
from osm_pipeline.store.writer import Store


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
    position, newest = store.position(), folder.newest()
    if newest and newest.history != history_mark(store, newest.change_set_id):
        raise BadInput(
            f"{folder.path} has changes that this store lacks, as after a restore or from another store.",
            START_ANEW,
        )
    if not newest or newest.change_set_id < position.change_set_id:
        sequence, moment = newest.sequence + 1 if newest else 0, element_timestamp(store)
        if newest:
            with atomic_write(folder.diff_file(sequence)) as temporary:
                write_changes(temporary, written_since(store, newest.change_set_id), moment, compress=True)
        history = history_mark(store, position.change_set_id)
        assert history
        data_time = (position.source_time or moment).replace(microsecond=0)
        newest = OutgoingState(sequence, data_time, position.change_set_id, history)
    folder.announce(newest)
    folder.remove_up_to(newest.sequence - store.home.settings.replication.keep)
