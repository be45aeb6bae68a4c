"""Builds tiles from the store: workers cut blocks of features, DuckDB sorts, workers pack blocks of tiles."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline._util.quoting import literal
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.cut import PIECES, Block, Omission, cut
from osm_pipeline.products.tiles.pack import pack_tiles
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.products.tiles.workers import Workers
from osm_pipeline.store.database import Database

OWN_PROPERTIES = ("feature_key", "subclass", "name")  # a tag of the same name cannot be carried
BLOCK_BYTES = 6 << 20
_BATCH_ROWS = 2048


def pieces_of_features(
    db: Database,
    style: Style,
    workers: Workers,
    omissions: list[Omission],
    condition: str = "true",
    progress: Progress = silent,
    **tables: Any,
) -> Iterator[pa.Table]:
    """The pieces of the features that meet `condition`, in batches and in no order. Adds to `omissions`."""
    chosen = f"FROM fact_feature WHERE {condition} AND geom IS NOT NULL"
    layers = ", ".join(map(literal, style.names))
    query = f"""
        SELECT feature_key, list_position([{layers}], class) - 1 AS layer, subclass,
               encode({_properties(style.tags)}) AS properties, st_aswkb(geom) AS wkb
        FROM (SELECT feature_key, name, tags, geom, unnest(classes) AS class, unnest(subclasses) AS subclass
              {chosen})
        WHERE class IN ({", ".join(map(literal, style.shown_names)) or "NULL"})
    """
    total = None if progress is silent else db.value(f"SELECT sum(len(classes)) {chosen}", **tables)
    left_over: list[Block] = []
    done = 0
    with _streaming(db, query, tables) as batches:
        blocks = _in_blocks(batches)

        def next_block() -> Block | None:
            nonlocal done
            if left_over:
                return left_over.pop()
            if (rows := next(blocks, None)) is None:
                return None
            done += len(rows)
            progress("cutting features", done, total)
            return Block(style, rows)

        for pieces, more, left_out in workers.run(cut, next_block):
            left_over += more
            omissions += left_out
            yield pieces


def tiles_from(
    db: Database, pieces: Iterable[pa.Table], style: Style, workers: Workers, progress: Progress = silent
) -> Iterator[dict[int, bytes]]:
    """Batches of whole tiles. DuckDB holds the pieces meanwhile, on disk if memory is short."""
    db.execute("CREATE OR REPLACE TEMP TABLE _pieces AS FROM shape", shape=PIECES.empty_table())
    try:
        for batch in pieces:
            db.append("_pieces", batch)
        total, done = db.value(f"SELECT count(DISTINCT slot >> {grid.LAYER_BITS}) FROM _pieces"), 0
        with db.connection.sql("FROM _pieces ORDER BY slot, feature_key").to_arrow_reader(
            8 * _BATCH_ROWS
        ) as rows:
            blocks = _by_whole_tiles(_in_blocks(rows))
            for tiles in workers.run(partial(pack_tiles, names=style.names), lambda: next(blocks, None)):
                done += len(tiles)
                progress("packing tiles", done, total)
                yield dict(tiles)
    finally:
        db.execute("DROP TABLE _pieces")


def tiles_of(pieces: pa.Table) -> Ints:
    tiles: Ints = to_numpy(pieces["slot"]) >> grid.LAYER_BITS
    return tiles


def _properties(tags: tuple[str, ...]) -> str:
    """SQL for a feature's properties, joined by NUL, which OSM text cannot hold.

    The key is there as text too, since JavaScript rounds an id above 2^53.
    """
    parts = [f"{literal(name)} || chr(0) || {name}::VARCHAR" for name in OWN_PROPERTIES]
    if tags:
        wanted = "true" if "*" in tags else f"tag.key IN ({', '.join(map(literal, tags))})"
        parts.append(
            f"""list_aggregate([tag.key || chr(0) || tag.value FOR tag IN map_entries(tags)
                                IF {wanted} AND tag.key NOT IN {OWN_PROPERTIES}], 'string_agg', chr(0))"""
        )
    return f"concat_ws(chr(0), {', '.join(parts)})"


@contextmanager
def _streaming(db: Database, query: str, tables: dict[str, Any]) -> Iterator[Iterable[pa.RecordBatch]]:
    """On a second cursor, which leaves the first free to store what comes of the rows."""
    with db.connection.cursor() as cursor:
        cursor.execute("USE osm")
        for name, table in tables.items():
            cursor.register(name, table)
        with cursor.sql(query).to_arrow_reader(_BATCH_ROWS) as batches:
            yield batches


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
