"""Turns rows into tiles: workers cut blocks of rows, DuckDB sorts, workers pack blocks of tiles."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.products.tiles import fills, grid
from osm_pipeline.products.tiles.cut import Block, Cut, cut
from osm_pipeline.products.tiles.pack import ORDER, PIECES, Packed, pack_tiles, tiles_of
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.products.tiles.workers import Workers
from osm_pipeline.store.database import Database

BLOCK_BYTES = 3 << 20
BATCH_ROWS = 16_384


def cuts_of(
    rows: Iterable[pa.Table],
    style: Style,
    workers: Workers,
    progress: Progress = silent,
    total: int | None = None,
) -> Iterator[Cut]:
    blocks, left_over, done = (
        _in_blocks(batch for each in rows for batch in each.to_batches()),
        list[Block](),
        0,
    )

    def next_block() -> Block | None:
        nonlocal done
        if left_over:
            return left_over.pop()
        if (block := next(blocks, None)) is None:
            return None
        done += len(block)
        progress("cutting features", done, total)
        return Block(style, block)

    for each in workers.run(cut, next_block):
        left_over += each.left_over
        yield each


def tiles_from(
    db: Database, pieces: Iterable[pa.Table], style: Style, workers: Workers, progress: Progress = silent
) -> Iterator[Packed]:
    """Batches of whole tiles, and then of fills. DuckDB holds the pieces, on disk if memory is short."""
    db.execute("CREATE OR REPLACE TEMP TABLE _pieces AS FROM shape", shape=PIECES.empty_table())
    try:
        found = [PIECES.empty_table()]
        for batch in pieces:
            found.append(batch.filter(is_fill := to_numpy(batch["level"]) > 0))
            db.append("_pieces", arrays.only(batch, ~is_fill))
        tiles = to_numpy(db.arrow(f"SELECT DISTINCT slot >> {grid.LAYER_BITS} AS tile FROM _pieces")["tile"])
        if len(alone := pa.concat_tables(found)):
            alone, shared = fills.apart_from(tiles, alone)
            tiles = arrays.distinct(tiles, tiles_of(shared))
            db.append("_pieces", shared)
        done = 0
        with db.connection.sql(f"FROM _pieces ORDER BY {', '.join(ORDER)}").to_arrow_reader(
            BATCH_ROWS
        ) as rows:
            blocks = _by_whole_tiles(_in_blocks(rows))
            for packed in workers.run(partial(pack_tiles, style=style), lambda: next(blocks, None)):
                done += len(packed.tiles)
                progress("packing tiles", done, len(tiles))
                yield packed
    finally:
        db.execute("DROP TABLE _pieces")
    for start in range(0, len(alone), BATCH_ROWS):
        some = alone[start : start + BATCH_ROWS]
        levels = dict(zip(tiles_of(some).tolist(), some["level"].to_pylist(), strict=True))
        yield pack_tiles(some, style)._replace(levels=levels)


def _in_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Tables of about `BLOCK_BYTES`. Routes and boundaries are a thousand times the size of houses."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        parts = 1 + batch.nbytes // BLOCK_BYTES
        for rows in np.array_split(np.arange(len(batch)), parts):
            if len(rows):
                held.append(batch.take(rows) if parts > 1 else batch)
                size += held[-1].nbytes
            if size >= BLOCK_BYTES:
                yield pa.Table.from_batches(held).combine_chunks()
                held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _by_whole_tiles(blocks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, with each block's last tile moved on to the next block."""
    rest = None
    for block in blocks:
        rows = block if rest is None else pa.concat_tables([rest, block])
        last = np.flatnonzero(arrays.starts_of_runs(tiles_of(rows)))[-1]
        rest = rows.take(np.arange(last, len(rows)))  # a slice would carry the whole block along
        if last:
            yield rows.slice(0, last)
    if rest is not None:
        yield rest
