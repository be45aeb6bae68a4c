"""One Delta table, whose files are *shards*: each holds one stretch of the rows in the order of `shard_key`.

A change rewrites the shards that it falls in and cuts them anew, so no small files are left to compact.
"""

import json
import math
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.export.delta.lake import Conflict, Lake

KEY, REGION = "shard_key", "region"
BOX = ("west", "south", "east", "north", "point_lon", "point_lat")
# A shard has up to twice as many.
SHARD_ROWS, SHARD_BYTES = 8192, 2 << 20

_FORMAT, _LOG = "osm-pipeline.format", "/_delta_log/"
_CONFIGURATION = {
    _FORMAT: "1",
    "delta.checkpointInterval": "10",
    "delta.dataSkippingNumIndexedCols": "-1",
    "delta.deletedFileRetentionDuration": "interval 6 hours",
    "delta.logRetentionDuration": "interval 24 hours",
}
_READS_AT_ONCE, _COMMIT_RETRIES = 8, 100


class DoesNotFit(BadInput):
    """A product cannot be put into its table."""


class Shard(NamedTuple):
    low: int
    high: int
    path: str
    rows: int


class ShardedTable:
    """One version of the table, with the changes that wait for `commit`.

    With a `region`, it is that region's partition, and the commits of other regions do not get in its way.
    """

    def __init__(self, lake: Lake, name: str, region: str | None = None) -> None:
        self.lake, self.name, self.region = lake, name, region
        self._uri = str(lake.place / name)
        self._folder = f"{REGION}={region}/" if region else ""
        self._added: dict[str, AddAction] = {}
        self._removed: list[str] = []
        self._new_schema: Schema | None = None
        self._delta: DeltaTable
        self.shards: list[Shard] = []

    def open(self, schema: pa.Schema | None = None, description: str = "") -> bool:
        """Whether it exists. With a schema, it is created if need be."""
        with self.lake.explained():
            try:
                self._delta = DeltaTable(self._uri)
            except TableNotFoundError:
                if schema is None:
                    return False
                self._create(schema, description)
        if self._delta.metadata().configuration.get(_FORMAT) != _CONFIGURATION[_FORMAT]:
            raise BadInput(
                f"The table {self._uri} was made by another program, or by a newer release. It is unchanged.",
                "Choose another location, or upgrade.",
            )
        self._list()
        return True

    def _create(self, schema: pa.Schema, description: str) -> None:
        files = self.lake.files(self.name)
        if files and not any(_LOG in each for each in files):  # a vacuum would delete them
            raise BadInput(f"{self._uri} has files, and is no Delta table.", "Choose another location.")
        with suppress(DeltaError):  # another region may be first, and any other fault recurs below
            DeltaTable.create(
                self._uri,
                schema,
                partition_by=[REGION] if self.region else None,
                description=description,
                configuration=_CONFIGURATION,
                raise_if_key_not_exists=False,
            )
        self._delta = DeltaTable(self._uri)

    def reload(self) -> None:
        """Gives up the changes that wait, and goes to the newest version."""
        written, self._added, self._removed, self._new_schema = [*self._added], {}, [], None
        with self.lake.explained():
            self._delta.update_incremental()
        self._list()
        # A commit can succeed although its answer was lost.
        self.lake.delete([f"{self.name}/{each}" for each in {*written} - {each.path for each in self.shards}])

    def _list(self) -> None:
        files = pa.table(self._delta.get_add_actions(flatten=True))
        own = files.filter(pc.field(f"partition.{REGION}") == self.region) if self.region else files
        self._has_other_regions = len(own) < len(files)
        columns = (own[name].to_pylist() for name in (f"min.{KEY}", f"max.{KEY}", "path", "num_records"))
        self.shards = sorted(map(Shard, *columns))

    @property
    def id(self) -> str:
        return str(self._delta.metadata().id)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema((self._new_schema or self._delta.schema()).to_arrow())

    def mark(self, name: str) -> int | None:
        """A number that was committed with the rows. Delta calls it the version of an application."""
        with self.lake.explained():
            return self._delta.transaction_version(name)

    def has_columns(self, schema: pa.Schema) -> bool:
        types = {each.name: each.type for each in self._delta.schema().fields}
        return all(types.get(each.name) == each.type for each in Schema.from_arrow(schema).fields)

    def take_columns(self, schema: pa.Schema) -> None:
        """Before all its rows are replaced. The columns that other regions have stay."""
        wanted, present = Schema.from_arrow(schema), self._delta.schema()
        if not self._has_other_regions:
            self._new_schema = wanted if wanted != present else None
            return
        taken = {each.name.lower(): each for each in present.fields}
        for own in wanted.fields:
            if (other := taken.get(own.name.lower(), own)).name != own.name or other.type != own.type:
                raise DoesNotFit(
                    f"The column {own.name} of {self.name} has another type or spelling in other regions.",
                    "Give it the same in all regions.",
                )
        if more := [each for each in wanted.fields if each.name.lower() not in taken]:
            with self.lake.explained():
                self._delta.alter.add_columns(more)
            raise self.lake.conflict()  # that commit may have passed others, so read the table again

    def covering(self, keys: Ints, width: int = 1) -> list[Shard]:
        """The shards that can have a row in a stretch of `width` that begins at one of the keys."""
        keys = np.sort(keys)
        lows, highs = np.array([each[:2] for each in self.shards], np.int64).reshape(-1, 2).T
        meets = np.searchsorted(keys + (width - 1), lows) < np.searchsorted(keys, highs, "right")
        return [*compress(self.shards, meets)]

    def receiving(self, keys: Ints) -> list[Shard]:
        """The shards in which new rows belong."""
        places = np.searchsorted([each.low for each in self.shards], keys, "right") - 1
        return [self.shards[each] for each in np.unique(places.clip(0))] if self.shards else []

    def read(self, shards: list[Shard]) -> Iterator[pa.Table]:
        """A few at a time, each row with its shard's path as `_shard`."""

        def one(shard: Shard) -> pa.Table:
            try:
                data = pa.py_buffer(self.lake.get(f"{self.name}/{shard.path}"))
                rows = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
            except (Conflict, pa.ArrowInvalid, OSError):
                with self.lake.explained():
                    if DeltaTable(self._uri).version() != self._delta.version():
                        raise self.lake.conflict() from None
                raise BadInput(
                    f"The file {shard.path} of {self._uri} is missing or damaged.",
                    "Delete that whole table. Each region then copies its rows again at its next sync.",
                ) from None
            return rows.append_column("_shard", pa.repeat(shard.path, len(rows)))

        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            for start in range(0, len(shards), _READS_AT_ONCE):
                some = pool.map(one, shards[start : start + _READS_AT_ONCE])
                yield pa.concat_tables(some, promote_options="default")

    def replace(self, old: Collection[Shard], rows: Iterable[pa.RecordBatch]) -> None:
        """The rows are sorted by their key. No new shard reaches across one that stays."""
        self.shards = sorted({*self.shards}.difference(old))
        self._removed += [each.path for each in old if each.path not in self._added]
        self.lake.delete([f"{self.name}/{each.path}" for each in old if self._added.pop(each.path, None)])
        written = [self._write(each) for each in _cut(rows, [each.low for each in self.shards])]
        self.shards = sorted(self.shards + written)

    def _write(self, rows: pa.Table) -> Shard:
        path, data = f"{self._folder}{uuid.uuid4()}.parquet", pa.BufferOutputStream()
        rows = rows.drop_columns([REGION] if self.region and REGION in rows.column_names else [])
        pq.write_table(rows, data, compression="zstd", store_schema=False, write_page_checksum=True)
        self.lake.put(f"{self.name}/{path}", (buffer := data.getvalue()).to_pybytes())
        partition = {REGION: self.region} if self.region else {}
        statistics = _statistics(rows, () if self.region else BOX)
        self._added[path] = AddAction(path, buffer.size, partition, _now_ms(), True, statistics)
        return Shard(rows[KEY][0].as_py(), rows[KEY][-1].as_py(), path, len(rows))

    @property
    def has_changes(self) -> bool:
        return bool(self._added or self._removed or self._new_schema)

    def commit(self, marks: Mapping[str, int]) -> None:
        """Raises Conflict. In a table that the regions share, any commit since it was read is one."""
        partition: dict[str, str | None] = {REGION: self.region} if self.region else {}
        removed = [RemoveAction(each, True, _now_ms(), partition_values=partition) for each in self._removed]
        is_apart = self.region and not self._new_schema
        with self.lake.explained():
            self._delta.create_write_transaction(
                [*self._added.values(), *([] if self._new_schema else removed)],
                "overwrite" if self._new_schema else "append",
                self._new_schema or self._delta.schema(),
                [*partition],
                commit_properties=CommitProperties(
                    max_commit_retries=_COMMIT_RETRIES if is_apart else 0,
                    app_transactions=[Transaction(*each) for each in marks.items()],
                ),
                post_commithook_properties=PostCommitHookProperties(cleanup_expired_logs=False),
            )
        self._added, self._removed, self._new_schema = {}, [], None

    def vacuum(self) -> None:
        """Deletes the files and the log that are older than the table's retention."""
        self.reload()
        with self.lake.explained():
            self._delta.vacuum(dry_run=False, full=True)
            self._delta.cleanup_metadata()

    def purge(self, mark: str) -> None:
        """Deletes all files but the present ones at once, even those that no commit has named.

        A writer may be about to commit some of them. The commit here, between listing and deleting, fails it.
        """
        listed = {each for each in self.lake.files(f"{self.name}/{self._folder}") if _LOG not in each}
        for attempt in self.lake.attempts():
            with attempt:
                self.reload()
                self.commit({mark: self.mark(mark) or 0})
        self.lake.delete(sorted(listed - {f"{self.name}/{each.path}" for each in self.shards}))


def _cut(batches: Iterable[pa.RecordBatch], fences: list[int]) -> Iterator[pa.Table]:
    """Sorted rows, cut at each fence, and into shards between two. Only a lone shard is ever small."""
    waiting: list[pa.RecordBatch] = []
    gap = rows = size = 0
    for batch in batches:
        gaps = np.searchsorted(fences, to_numpy(batch[KEY]), "right")
        for own, start, count in zip(*np.unique(gaps, return_index=True, return_counts=True), strict=True):
            if own != gap and waiting:
                yield pa.Table.from_batches(waiting)
                waiting, rows, size = [], 0, 0
            waiting.append(piece := batch.slice(start, count))
            gap, rows, size = own, rows + len(piece), size + piece.nbytes
            while (shards := max(rows / SHARD_ROWS, size / SHARD_BYTES)) >= 2 and rows > 1:
                whole, first = pa.Table.from_batches(waiting), math.ceil(rows / shards)
                yield whole[:first]
                waiting, rows, size = whole[first:].to_batches(), rows - first, whole[first:].nbytes
    if waiting:
        yield pa.Table.from_batches(waiting)


def _statistics(rows: pa.Table, box: Collection[str]) -> str:
    """By these, readers skip files. The log outlives a redaction, so it has no text and no exact place."""
    lows, highs, nulls = {}, {}, {}
    for name in filter(rows.column_names.__contains__, (KEY, "change_set_id", "feature_key", *box)):
        column = rows[name]
        if (name in box or pa.types.is_integer(column.type)) and column.null_count < len(column):
            low, high = (each.as_py() for each in pc.min_max(column).values())
            if name in box:
                low, high = (math.floor(low * 100) - 1) / 100, (math.ceil(high * 100) + 1) / 100
            lows[name], highs[name], nulls[name] = low, high, column.null_count
    bounds = {"minValues": lows, "maxValues": highs, "nullCount": nulls, "tightBounds": not box}
    return json.dumps({"numRecords": len(rows), **bounds})


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
