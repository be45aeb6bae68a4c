"""Fills an empty store's element tables from an extract."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline._util.threads import read_ahead
from osm_pipeline.errors import BadInput
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.model.keys import NODE, id_of, label, rank_of, type_of
from osm_pipeline.sources.files.element_checks import history_file
from osm_pipeline.sources.files.extract import Extract, read_batches
from osm_pipeline.sources.files.xml_extract import Batch
from osm_pipeline.store.elements import node_blocks, packed_tables
from osm_pipeline.store.elements.node_codec import Records
from osm_pipeline.store.live import Store


@dataclass(frozen=True)
class Staged:
    elements: int
    extent: Extent
    timestamp: datetime | None  # the header's, else the newest element's
    left_out: int = 0  # the elements that a region does not need


def stage(store: Store, extract: Extract, progress: Progress) -> Staged:
    staged = stage_batches(store, extract, read_batches(extract, store.home.settings.limits, progress))
    if not extract.batches:  # a history may begin before its first element
        refuse_if_empty(extract, staged.elements)
    return staged


def stage_batches(store: Store, extract: Extract, batches: Iterator[Batch]) -> Staged:
    """`batches` are all or some of the extract's elements."""
    writer = _Writer(store, extract.file.origin)
    count, extent, newest = 0, Extent(), extract.timestamp
    with closing(read_ahead(batches)) as ready:
        for batch in ready:
            if batch.elements:
                writer.add(batch.elements)
                extent.add(batch.elements)
            if batch.nodes_on_ways:
                writer.add_if_unknown(batch.nodes_on_ways)
                extent.add(batch.nodes_on_ways)
            count += len(batch.elements)
            if not extract.timestamp:
                newest = newest_time(newest, batch.elements)
    writer.flush()
    extent.add_stated(extract.box)
    return Staged(count, extent, newest)


def newest_time(so_far: datetime | None, elements: pa.Table) -> datetime | None:
    return max(filter(None, (so_far, pc.max(elements["edited_at"]).as_py())), default=None)


def refuse_if_empty(extract: Extract, elements: int) -> None:
    if not elements:
        raise BadInput(
            f"{extract.file.origin} is empty: it holds no elements.", "Check the file or its bounds."
        )


class _Writer:
    """Appends while the file is sorted, as nearly all are. From the first unsorted element on, it merges."""

    def __init__(self, store: Store, origin: str) -> None:
        self._store, self._origin = store, origin
        self._blocks, self._elements = packed_tables.fillers(store)
        self._last_rank: int | None = -1
        self._open_ids, self._open_records = arrays.NO_KEYS, np.empty((0, 3), np.int32)

    def add(self, elements: pa.Table) -> None:
        keys = to_numpy(elements["key"])
        ranks = rank_of(keys)
        if self._last_rank is not None and (np.diff(ranks, prepend=self._last_rank) > 0).all():
            self._last_rank = ranks[-1]
            nodes = np.count_nonzero(type_of(keys) == NODE)
            self._append_nodes(id_of(keys[:nodes]), node_blocks.records_of(elements.slice(0, nodes)))
            self._elements.append(packed_tables.rows_of(elements))
        else:
            self._last_rank = None
            self._merge(elements)

    def add_if_unknown(self, nodes: pa.Table) -> None:
        self.flush()
        stored = packed_tables.current(self._store, to_numpy(nodes["key"]))
        packed_tables.write(self._store, nodes.filter(~to_numpy(stored["visible"])))

    def flush(self) -> None:
        self._store_nodes(self._open_ids, self._open_records)
        self._open_ids, self._open_records = self._open_ids[:0], self._open_records[:0]
        self._blocks.flush()
        self._elements.flush()

    def _append_nodes(self, ids: arrays.Ints, records: Records) -> None:
        if not len(ids):
            return
        ids, records = np.concatenate([self._open_ids, ids]), np.concatenate([self._open_records, records])
        # The last block may go on in the next batch.
        cut = np.searchsorted(ids, ids[-1] >> node_blocks.BLOCK_BITS << node_blocks.BLOCK_BITS)
        self._store_nodes(ids[:cut], records[:cut])
        self._open_ids, self._open_records = ids[cut:], records[cut:]

    def _store_nodes(self, ids: arrays.Ints, records: Records) -> None:
        self._blocks.append(node_blocks.pack(ids, records))

    def _merge(self, elements: pa.Table) -> None:
        self.flush()
        stored = packed_tables.current(self._store, arrays.distinct(to_numpy(elements["key"])))
        copies = pa.concat_tables([stored.filter(stored["visible"]), elements]).combine_chunks()
        packed_tables.write(self._store, _united(copies, self._origin))


def _united(copies: pa.Table, origin: str) -> pa.Table:
    """One row for each element, by ascending key.

    Overpass repeats an element with only some of its parts. So each part comes from a copy that has it:
    the last with a version, or else the last.
    """
    keys, version = to_numpy(copies["key"]), to_numpy(copies["version"])

    def best(has_part: Flags) -> arrays.Ints:
        order = np.lexsort((version, has_part, keys))
        return order[np.roll(arrays.starts_of_runs(keys[order]), -1)]

    newest = best(version > 0)
    bad_keys = keys[(version > 0) & (version != version[newest][np.searchsorted(keys[newest], keys)])]
    if len(bad_keys):
        raise history_file(origin, f"it holds several versions of {label(bad_keys[0])}")
    tagged, linked = (best(np.diff(arrays.ragged(copies[name])[0]) > 0) for name in ("tags", "refs"))
    located = best(to_numpy(copies["x"].is_valid()))
    rows = {"tags": tagged, "refs": linked, "roles": linked, "x": located, "y": located}
    return pa.table(
        {name: copies[name].take(rows.get(name, newest)) for name in copies.column_names},
        schema=copies.schema,
    )
