"""Knows which blocks of the store's file may have been written since an earlier checkpoint.

DuckDB writes only to blocks that were free at its last checkpoint, to new blocks, and to metadata blocks. A
block's checksum would be a weaker witness: it does not change if two equal words change alike.
"""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from osm_pipeline._util.files import atomic_write
from osm_pipeline.store.file_layout import Checkpoint, read_checkpoint
from osm_pipeline.store.state_file import database_stamp
from osm_pipeline.store.wal import wal_files

_MOST_KEPT = 32


class _Record(msgspec.Struct):
    checkpoints: list[Checkpoint] = []  # consecutive, oldest first
    closed_stamp: str | None = None  # of the file, if the last writer closed it in order


class CheckpointLog:
    """Its file is only a shortcut: without it, every block is compared."""

    def __init__(self, file: Path, store_file: Path, raw: BinaryIO) -> None:
        """Make it when the store has just been opened."""
        self._file, self._store_file, self._raw = file, store_file, raw
        try:
            record = msgspec.json.decode(file.read_bytes(), type=_Record)
        except (OSError, msgspec.DecodeError):
            record = _Record()
        is_as_left = record.checkpoints[-1:] == [read_checkpoint(raw)]
        self.found_foreign_write = bool(record.closed_stamp and (wal_files(store_file) or not is_as_left))
        """Whether another program has changed the tables since the pipeline closed the store."""
        is_untouched = is_as_left and record.closed_stamp in (None, database_stamp(store_file))
        self._checkpoints = record.checkpoints if is_untouched else []

    def note(self, *, is_closed: bool = False) -> None:
        """Call it after a checkpoint. One that goes unnoticed makes all earlier ones useless."""
        now = read_checkpoint(self._raw)
        if not now or not self._checkpoints or now.iteration > self._checkpoints[-1].iteration + 1:
            self._checkpoints = []
        if now and self._checkpoints[-1:] != [now]:
            self._checkpoints = [*self._checkpoints, now][-_MOST_KEPT:]
        stamp = database_stamp(self._store_file) if is_closed and not wal_files(self._store_file) else None
        with suppress(OSError):  # a full disk must not fail a reader of the store
            self._file.unlink(missing_ok=True)
            with atomic_write(self._file, durable=False) as temporary:
                temporary.write_bytes(msgspec.json.encode(_Record(self._checkpoints, stamp)))

    def written_since(self, headers: str) -> tuple[set[int], set[int]] | None:
        """The blocks that may differ from those of the file with these headers, or None if any may.

        Those in use come first, and then those that are free now, whose content does not matter.
        """
        hashes = [each.headers for each in self._checkpoints]
        if headers not in hashes:
            return None
        since, now = self._checkpoints[hashes.index(headers) :], self._checkpoints[-1]
        written = set(range(min(each.block_count for each in since), now.block_count))
        written.update(*(each.free_blocks + each.metadata_blocks for each in since))
        return written.difference(now.free_blocks), written.intersection(now.free_blocks)
