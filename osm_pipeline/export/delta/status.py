"""The table `region`, which tells readers how current each region is, and us which products it has chosen."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from osm_pipeline.export.delta.lake import Lake
from osm_pipeline.export.delta.partitions import Partition
from osm_pipeline.export.delta.positions import Positions
from osm_pipeline.export.delta.records import SmallTable
from osm_pipeline.export.delta.table import ShardedTable
from osm_pipeline.export.sync.source import Source

STATUS = "region"
_ROW = """
    CREATE OR REPLACE TEMP TABLE _status AS
    SELECT ?::BIGINT AS change_set_id, ?::BIGINT AS sequence, ?::TIMESTAMPTZ AS source_time,
           ?::BIGINT AS features, map(?::VARCHAR[], ?::BIGINT[]) AS tables, now() AS synced_at
"""


class Reached(NamedTuple):
    """All None while the features are being copied."""

    change_set_id: int | None = None
    sequence: int | None = None
    source_time: datetime | None = None
    features: int | None = None


class Status:
    def __init__(
        self, source: Source, lake: Lake, positions: Positions, confirm_writer: Callable[[], None]
    ) -> None:
        self._source, self._positions, self._confirm_writer = source, positions, confirm_writer
        self.table = ShardedTable(lake, STATUS, positions.region)
        self.reached, self.products = Reached(), dict[str, int | None]()  # each with its change set
        self.table.open()
        for rows in self.table.read(self.table.shards):
            (row,) = rows.to_pylist()
            self.reached, self.products = Reached(*map(row.get, Reached._fields)), dict(row["tables"])

    def save(self, reached: Reached, products: dict[str, int | None]) -> None:
        if (reached, products) != (self.reached, self.products) or not self.table.shards:
            self._source.db.execute(_ROW, [*reached, [*products], [*products.values()]])
            Partition(_Row(self._source, STATUS), self.table, self._positions, "").sync(
                True, self._confirm_writer
            )
            self.reached, self.products = reached, products


class _Row(SmallTable):
    @property
    def rows(self) -> str:
        return "FROM _status"
