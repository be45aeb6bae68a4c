"""An update that does not leave good sequences unpublished behind a bad one."""

from collections.abc import Callable
from contextlib import suppress

from osm_pipeline.errors import DiskFull, PipelineError, StoreBusy
from osm_pipeline.ingest.update import Updated, update
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.store.live import Store


def catch_up(
    store: Store,
    until: int | None,
    author: Author,
    allow_reuse: bool,
    on_applied: Callable[[ChangeSet, int], None],
    finish: Callable[[], None],
) -> Updated:
    before = store.position().change_set_id
    try:
        updated = update(store, until=until, author=author, allow_reuse=allow_reuse, on_applied=on_applied)
    except PipelineError as error:
        if not isinstance(error, DiskFull | StoreBusy) and store.position().change_set_id > before:
            with suppress(PipelineError):  # the first failure is the one to report
                finish()
        raise
    finish()
    return updated
