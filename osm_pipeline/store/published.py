"""The copy that readers open, so that neither they nor the writer ever wait for the other.

The copy before the current one stays as a spare. Once its last reader has closed it, patching the blocks that
have changed makes it the next copy. Readers only ever get a whole file, by a rename.
"""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb
from msgspec.structs import replace

from osm_pipeline._util.file_use import take_for_sole_use
from osm_pipeline._util.files import atomic_write, stamp_of, sync
from osm_pipeline.errors import BadInput
from osm_pipeline.store import schema
from osm_pipeline.store.database import Database
from osm_pipeline.store.file_copy import block_count, copy_blocks, with_other_checksums
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import Copy, State, database_stamp, write_state
from osm_pipeline.store.wal import wal_files

_VERIFIED_BLOCKS = 32
_PUBLICATIONS_TO_A_MERGE = 8  # merging after each would write the same rows again and again


def publish(store: Store) -> State:
    """Replaces the published copy in one rename, unless it is current. A damaged store replaces nothing."""
    state = store.save_state()
    if state.is_published and not state.damage:
        return state
    file, spare = store.home.published_file, store.home.spare_file
    store.checkpoint(merges=_next_number(state) % _PUBLICATIONS_TO_A_MERGE == 0)
    with atomic_write(file) as new:
        if not (store.home.settings.publish.patch and _patch_spare(store, state, new)):
            spare.unlink(missing_ok=True)
            store.write_checked_copy(new)
        with suppress(OSError):  # there is no copy yet, or the file system has no hard links
            if store.home.settings.publish.patch:
                os.link(file, spare)
        # A client that opened the old copy for writing may have left a log, which does not fit the new one.
        for log in wal_files(file):
            log.unlink(missing_ok=True)
    state = replace(
        state,
        damage=None,
        published=Copy(database_stamp(file), state.revision, store.checkpoints.newest, _next_number(state)),
        spare=state.published,
        published_change_set_id=state.position.change_set_id,
        published_sequence=state.position.sequence,
        published_at=datetime.now(UTC),
    )
    write_state(store.home, state)
    return state


def _patch_spare(store: Store, state: State, new: Path) -> bool:
    """Makes the spare into the file `new`, unless there is none, or someone may be reading it."""
    spare = store.home.spare_file
    try:
        target = spare.open("r+b")
    except OSError:
        return False
    with target:
        if not take_for_sole_use(target):
            return False
        left = state.spare if state.spare and stamp_of(spare) == state.spare.stamp else None
        written = store.checkpoints.written_since(left.checkpoint) if left and not state.damage else None
        # It loses its name before its first byte changes, so that a kill leaves no torn spare.
        spare.rename(new)
        sync(new.parent)
        blocks = None
        if written:
            in_use, free = written
            blocks = in_use | with_other_checksums(store.raw, target, free) | _next_to_verify(store, state)
        suspects = copy_blocks(store.raw, target, blocks)
    store.refuse_if_damaged(new, suspects)
    return True


def _next_to_verify(store: Store, state: State) -> set[int]:
    """Some unchanged blocks are compared too, so that in time damage to any block of any copy is found."""
    # Two files take turns, and each must be compared in every block.
    first, count = _next_number(state) // 2 * _VERIFIED_BLOCKS, block_count(store.raw)
    return {block % count for block in range(first, first + _VERIFIED_BLOCKS)}


def _next_number(state: State) -> int:
    return state.published.number + 1 if state.published else 0


def renew_if_older(store: Store) -> None:
    """After a migration. Readers cannot use a copy of an older format, so they would wait for the writer."""
    is_older = False
    with suppress(duckdb.Error, BadInput), Database.open(store.home.published_file, read_only=True) as db:
        is_older = schema.format_of(db) < schema.newest_format()
    if is_older:
        publish(store)


def name_of_content(store: Store, state: State) -> str:
    """Differs once a table that readers want may differ. After a restore, only the time tells."""
    written = store.rows(
        """SELECT format_version, osm_changeset_writes, refresh_id
           FROM internal.store, (SELECT max(refresh_id) AS refresh_id FROM refresh_log WHERE error IS NULL)"""
    )
    built = [name for name, mark in state.watermarks.items() if mark]
    return f"{state.position.change_set_id} {state.position.applied_at} {written[0]} {built}"
