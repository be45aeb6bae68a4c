"""Makes a file equal to the store's, and checks each block that it reads on the way."""

import os
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from osm_pipeline.store.file_layout import (
    BLOCK_BYTES,
    BLOCKS_START,
    CHECKSUM_BYTES,
    HEADER_BYTES,
    block_start,
    failing_checksums,
)

_PAGE_BYTES = 4096


def block_count(file: BinaryIO) -> int:
    return -(-(os.fstat(file.fileno()).st_size - BLOCKS_START) // BLOCK_BYTES)


def copy_blocks(source: BinaryIO, target: BinaryIO | None, blocks: Iterable[int] | None = None) -> list[int]:
    """Copies the headers and these blocks, or all, where they differ. Without a target, it only checks them.

    Returns the blocks that fail their checksum. The headers count as negative blocks.
    """

    def copy(start: int, length: int) -> bytes:
        data = os.pread(source.fileno(), length, start)
        if target and (old := os.pread(target.fileno(), length, start)) != data:
            for first, end in _differing_stretches(data, old):
                target.seek(start + first)
                target.write(data[first:end])
            target.flush()
        return data

    failing = [header - 3 for header in failing_checksums(copy(0, BLOCKS_START), HEADER_BYTES)]
    for block in range(block_count(source)) if blocks is None else sorted(blocks):
        if failing_checksums(copy(block_start(block), BLOCK_BYTES), BLOCK_BYTES):
            failing.append(block)
    if target:
        target.truncate(os.fstat(source.fileno()).st_size)
    return failing


def _differing_stretches(new: bytes, old: bytes) -> list[list[int]]:
    """In whole pages. Many blocks are nearly empty, and a metadata block changes in only a few."""
    if len(old) != len(new) or len(new) % _PAGE_BYTES:
        return [[0, len(new)]]
    new_pages, old_pages = (
        np.frombuffer(data, np.uint64).reshape(-1, _PAGE_BYTES // 8) for data in (new, old)
    )
    edges = np.flatnonzero(np.diff((new_pages != old_pages).any(axis=1), prepend=False, append=False))
    stretches: list[list[int]] = (edges * _PAGE_BYTES).reshape(-1, 2).tolist()
    return stretches


def with_other_checksums(source: BinaryIO, target: BinaryIO, blocks: Iterable[int]) -> set[int]:
    def checksum(file: BinaryIO, block: int) -> bytes:
        return os.pread(file.fileno(), CHECKSUM_BYTES, block_start(block))

    return {block for block in blocks if checksum(source, block) != checksum(target, block)}
