"""The index's files, and the manifest that says what each covers and that they fit the store."""

import mmap
import secrets
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from osm_pipeline._util.checked_arrays import Arrays
from osm_pipeline._util.checksums import encode_json, read_json, remove_damaged
from osm_pipeline._util.files import atomic_write, stamp_of, writing_in
from osm_pipeline._util.mapped_arrays import map_arrays, write_arrays
from osm_pipeline.store.database import Database
from osm_pipeline.store.rollback_detection import has_reached

VERSION = 2  # raise it whenever the files' layout changes, and they are rebuilt
_MANIFEST = "manifest.json"
_GROWTH = 4
_MOST_MERGED_ROWS = 1 << 20


class Part(msgspec.Struct, frozen=True):
    """One file. It covers the change sets or the row ids from `first` up to, but not including, `end`."""

    first: int
    end: int
    rows: int  # how many things can be looked up in it
    change_set_id: int  # the store's newest when the file was made
    file: str
    checksum: int
    stamp: str


class _Manifest(msgspec.Struct, frozen=True):
    version: int
    store_id: str
    change_set_id: int
    applied_at: datetime | None
    parts: dict[str, list[Part]]


class IndexFiles:
    """The parts of each named index, oldest first. Whatever is missing, damaged or stale is left out."""

    def __init__(self, db: Database, folder: Path, scratch: Path) -> None:
        self.db, self.folder, self.scratch = db, folder, scratch
        self._parts = self._verified_parts()
        self._mapped: dict[str, tuple[mmap.mmap, Arrays]] = {}
        self._lock = threading.Lock()  # the builders of rows map files too

    def parts(self, name: str) -> list[Part]:
        return self._parts.get(name, [])

    def arrays(self, part: Part) -> Arrays:
        with self._lock:
            if part.file not in self._mapped:
                self._mapped[part.file] = map_arrays(self.folder / part.file)
            return self._mapped[part.file][1]

    def release_pages(self) -> None:
        """Leaves the pages that look-ups have touched to the system's cache. The arrays stay usable."""
        with self._lock:
            for pages, _ in self._mapped.values():
                pages.madvise(mmap.MADV_DONTNEED)

    def committed(self) -> Database:
        """A second view of the store, without the open transaction's changes. Parts are made from it."""
        return self.db.cursor()

    def put(self, name: str, kept: Sequence[Part], span: range, rows: int, arrays: Mapping[str, Any]) -> None:
        """Makes the index `name` consist of `kept` and a new part with these arrays."""
        with self._lock:
            self._put(name, kept, span, rows, arrays)

    def _put(
        self, name: str, kept: Sequence[Part], span: range, rows: int, arrays: Mapping[str, Any]
    ) -> None:
        file = self.folder / f"{name}-{secrets.token_hex(6)}.arrow"
        with writing_in(self.folder), atomic_write(file) as temporary:
            write_arrays(temporary, arrays)
        with self.committed() as db:
            store_id, change_set_id, applied_at = db.rows(
                "SELECT store_id, change_set_id, applied_at FROM internal.store, replication_state"
            )[0]
        part = Part(span.start, span.stop, rows, change_set_id, file.name, _checksum(file), stamp_of(file))
        self._parts[name] = [*kept, part]
        self._save(_Manifest(VERSION, store_id, change_set_id, applied_at, self._parts))
        self._remove_unused_files()

    def discard(self) -> None:
        with self._lock:
            discard(self.folder)
            self._parts, self._mapped = {}, {}

    def drop_damaged(self) -> None:
        """Reads every file, to find damage in pages that no look-up has needed."""
        self._parts = self._verified_parts(read_all=True)

    def _verified_parts(self, *, read_all: bool = False) -> dict[str, list[Part]]:
        if not (manifest := read_json(self.folder / _MANIFEST, _Manifest)):
            return {}
        if manifest.version != VERSION or not has_reached(
            self.db, manifest.store_id, manifest.change_set_id, manifest.applied_at
        ):
            return {}
        whole = {name: list(self._whole_parts(parts, read_all)) for name, parts in manifest.parts.items()}
        if whole != manifest.parts:
            self._save(msgspec.structs.replace(manifest, parts=whole))
        return whole

    def _whole_parts(self, parts: list[Part], read_all: bool) -> Iterator[Part]:
        """Those before the first damaged one. A file with another stamp may merely have been copied."""
        for part in parts:
            file = self.folder / part.file
            stamp = stamp_of(file)
            if not stamp:
                return
            if (read_all or stamp != part.stamp) and _checksum(file) != part.checksum:
                remove_damaged(file)
                return
            yield msgspec.structs.replace(part, stamp=stamp)

    def _remove_unused_files(self) -> None:
        in_use = {part.file for parts in self._parts.values() for part in parts}
        self._mapped = {file: mapped for file, mapped in self._mapped.items() if file in in_use}
        _remove_files(self.folder, in_use)

    def _save(self, manifest: _Manifest) -> None:
        with atomic_write(self.folder / _MANIFEST, durable=False) as temporary:
            temporary.write_bytes(encode_json(manifest))


def left_unmerged(sizes: Sequence[int], new_rows: int) -> int:
    """How many parts of these sizes stay when rows are added. The rest are small enough to join the new part.

    Each part is then several times larger than the next, so there are few, and a row is seldom written again.
    """
    kept = len(sizes)
    while kept and sizes[kept - 1] < _GROWTH * new_rows and sizes[kept - 1] + new_rows <= _MOST_MERGED_ROWS:
        kept, new_rows = kept - 1, new_rows + sizes[kept - 1]
    return kept


def discard(folder: Path) -> None:
    """Always safe: the next look-up builds what it needs."""
    (folder / _MANIFEST).unlink(missing_ok=True)
    _remove_files(folder, set())


def _remove_files(folder: Path, but: set[str]) -> None:
    for file in folder.glob("*.arrow*"):  # also the unfinished ones of a killed writer
        if file.name not in but:
            file.unlink()


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
