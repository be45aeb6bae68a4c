"""The layout of a DuckDB file in storage version 1.5, as far as copying and verifying it need.

The file has three headers of 4 KiB, and then blocks of 256 KiB. Each starts with a checksum of its rest. Of
the last two headers, the one with the higher `iteration` describes the newest checkpoint.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import numpy as np

HEADER_BYTES, BLOCK_BYTES = 4096, 256 << 10
BLOCKS_START = 3 * HEADER_BYTES
CHECKSUM_BYTES = 8
_SEED, _MULTIPLIER = np.uint64(5381), np.uint64(0xBF58476D1CE4E5B9)
# Metadata is a chain of slots, 64 to a block. A pointer has the slot in its top byte, and the block below.
_SLOT_BYTES, _NO_POINTER = 4088, 2**64 - 1


class Checkpoint(msgspec.Struct, frozen=True):
    """It says nothing of the content: two histories that branch from one backup can have equal ones."""

    iteration: int
    block_count: int
    free_blocks: list[int]
    metadata_blocks: list[int]


def block_start(block: int) -> int:
    return BLOCKS_START + block * BLOCK_BYTES


def failing_checksums(data: bytes, size: int) -> list[int]:
    """The positions of those among the headers or blocks of this size in `data` that fail their checksum."""
    words = np.frombuffer(data, "<u8", len(data) // size * size // 8).reshape(-1, size // 8)
    sums = np.bitwise_xor.reduce(words[:, 1:] * _MULTIPLIER, axis=1) ^ _SEED
    failing: list[int] = np.flatnonzero(sums != words[:, 0]).tolist()
    return failing


def read_checkpoint(file: BinaryIO) -> Checkpoint | None:
    """None if the file is not laid out as expected."""
    try:
        iteration, _, pointer, block_count, block_bytes = _newest_header(file)
        if block_bytes != BLOCK_BYTES:
            return None
        slots, unread = _slots(file, pointer), b""

        def items(form: str) -> list[int]:
            """The first field of each item of the next list."""
            nonlocal unread
            while len(unread) < 8:
                unread += next(slots)
            if (count := int.from_bytes(unread[:8], "little")) > block_count:
                raise ValueError
            end = 8 + count * struct.calcsize(form)
            while len(unread) < end:
                unread += next(slots)
            data, unread = unread[8:end], unread[end:]
            return [item[0] for item in struct.iter_unpack(form, data)]

        # The free blocks, those that several columns share, and those that hold metadata.
        free, _, metadata = items("<q"), items("<qI"), items("<qQ")
    except (struct.error, StopIteration, ValueError, OSError, OverflowError):
        return None
    return Checkpoint(iteration, block_count, free, metadata)


def _newest_header(file: BinaryIO) -> tuple[int, ...]:
    headers = (os.pread(file.fileno(), 40, n * HEADER_BYTES + CHECKSUM_BYTES) for n in (1, 2))
    return max(struct.unpack("<5Q", each) for each in headers)


def _slots(file: BinaryIO, pointer: int) -> Iterator[bytes]:
    while pointer != _NO_POINTER:
        start = block_start(pointer & (1 << 56) - 1) + CHECKSUM_BYTES + (pointer >> 56) * _SLOT_BYTES
        slot = os.pread(file.fileno(), _SLOT_BYTES, start)
        (pointer,) = struct.unpack_from("<Q", slot)
        yield slot[8:]
