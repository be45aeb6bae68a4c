"""Knows which blocks of the store's file may have been written since an earlier checkpoint.

DuckDB writes only to blocks that were free at its last checkpoint, to new blocks, and to metadata blocks. A
block's checksum would be a weaker witness: it does not change if two equal words change alike.
"""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from osm_pipeline._util.checksums import encode_json, read_json
from osm_pipeline._util.files import atomic_write
from osm_pipeline.store.file_layout import Checkpoint, read_checkpoint
from osm_pipeline.store.state_file import database_stamp
from osm_pipeline.store.wal import wal_files

_MOST_KEPT = 32


class _Record(msgspec.Struct):
    chain: str = ""
    checkpoints: list[Checkpoint] = []  # consecutive, oldest first
    closed_stamp: str | None = None  # of the file, if the last writer closed it in order


class CheckpointLog:
    """Its file is only a shortcut: without it, every block is compared."""

    def __init__(self, file: Path, store_file: Path, raw: BinaryIO) -> None:
        """Make it when the store has just been opened."""
        self._file, self._store_file, self._raw = file, store_file, raw
        record = read_json(file, _Record) or _Record()
        is_as_left = record.checkpoints[-1:] == [read_checkpoint(raw)]
        has_foreign_log = record.closed_stamp and wal_files(store_file)
        self.may_have_foreign_writes = bool(has_foreign_log or (record.checkpoints and not is_as_left))
        """Whether another program may have changed the tables since the pipeline last had the store."""
        self._chain, self._checkpoints = record.chain, record.checkpoints
        if not is_as_left or record.closed_stamp not in (None, database_stamp(store_file)):
            self.start_again()

    @property
    def newest(self) -> str | None:
        """A name for the newest checkpoint, which no checkpoint of another file or history has."""
        return self._name(self._checkpoints[-1]) if self._checkpoints else None

    def start_again(self) -> None:
        self._chain, self._checkpoints = secrets.token_hex(8), []

    def note(self, *, is_closed: bool = False) -> None:
        """Call it after a checkpoint. One that goes unnoticed makes all earlier ones useless."""
        now = read_checkpoint(self._raw)
        if self._checkpoints[-1:] != [now]:
            if not now or [each.iteration + 1 for each in self._checkpoints[-1:]] != [now.iteration]:
                self.start_again()
            self._checkpoints = [*self._checkpoints, now][-_MOST_KEPT:] if now else []
        stamp = database_stamp(self._store_file) if is_closed and not wal_files(self._store_file) else None
        with suppress(OSError):  # a full disk must not fail a reader of the store
            self._file.unlink(missing_ok=True)
            with atomic_write(self._file, durable=False) as temporary:
                temporary.write_bytes(encode_json(_Record(self._chain, self._checkpoints, stamp)))

    def written_since(self, name: str | None) -> tuple[set[int], set[int]] | None:
        """The blocks that may differ from those at the checkpoint of this name, or None if any may.

        Those in use come first, and then those that are free now, whose content does not matter.
        """
        names = [*map(self._name, self._checkpoints)]
        if name not in names:
            return None
        since, now = self._checkpoints[names.index(name) :], self._checkpoints[-1]
        written = set(range(min(each.block_count for each in since), now.block_count))
        written.update(*(each.free_blocks + each.metadata_blocks for each in since))
        return written.difference(now.free_blocks), written.intersection(now.free_blocks)

    def _name(self, checkpoint: Checkpoint) -> str:
        return f"{self._chain}/{checkpoint.iteration}"
