"""The table `internal.sea_cell`, with a row for each cell that has sea, a coastline or a settlement.

`open_keys` are the open ways whose boxes meet the cell, and `keys` the other features. `shares`, `support`
and `is_sea` are as in flood.py. The view `coastline_problem` shows `faults`.
"""

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

import pyarrow as pa

from osm_pipeline._util.arrays import Ints
from osm_pipeline.model.keys import label
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database

_KEYS = pa.list_(pa.int64())
_FAULT = pa.struct(
    {"problem": pa.string(), "feature_key": pa.int64(), "lon": pa.float64(), "lat": pa.float64()}
)
_SCHEMA = pa.schema(
    {
        "cell": pa.int64(),
        "keys": _KEYS,
        "open_keys": _KEYS,
        "shares": pa.list_(pa.float64()),
        "support": pa.int64(),
        "is_sea": pa.bool_(),
        "in_doubt": pa.bool_(),
        "faults": pa.list_(_FAULT),
    }
)
_EXAMPLES = 3
_IN_WORDS = {
    "gap": "a gap after {}",
    "loose_end": "a loose end of {}",
    "reversed": "{} is reversed",
    "stray": "{} leads nowhere",
    "on_land": "{} is an island on land",
}


class Cell(NamedTuple):
    cell: int
    keys: Sequence[int] = ()
    open_keys: Sequence[int] = ()
    shares: Sequence[float | None] | None = None
    support: int = 0
    is_sea: bool = False
    in_doubt: bool = False  # so the settlements and islands around it bear on it
    faults: Sequence[tuple[str, int, float, float]] = ()

    def with_keys(self, without: Set[int], keys: Iterable[int] = (), open_keys: Iterable[int] = ()) -> "Cell":
        return self._replace(
            keys=sorted({*self.keys} - without | {*keys}),
            open_keys=sorted({*self.open_keys} - without | {*open_keys}),
        )


def read_cells(db: Database, cells: Ints) -> dict[int, Cell]:
    """Without their faults."""
    sql = "SELECT * EXCLUDE (faults) FROM internal.sea_cell WHERE cell IN (FROM wanted)"
    return {row[0]: Cell(*row) for row in db.rows(sql, wanted=key_table(cells))}


def read_evidence(db: Database) -> pa.Table:
    return db.arrow("SELECT cell, shares, support, is_sea FROM internal.sea_cell")


def as_table(cells: Sequence[Cell]) -> pa.Table:
    return (
        pa.table([*map(list, zip(*cells, strict=True))], schema=_SCHEMA) if cells else _SCHEMA.empty_table()
    )


def write_cells(db: Database, cells: Sequence[Cell]) -> None:
    rows = as_table(cells)
    db.execute("DELETE FROM internal.sea_cell WHERE cell IN (SELECT cell FROM _rows)", _rows=rows)
    db.execute(
        "INSERT INTO internal.sea_cell FROM _rows WHERE is_sea OR len(keys) + len(open_keys) > 0",
        _rows=rows,
    )


def forget_cells(db: Database) -> None:
    db.execute("DELETE FROM internal.sea_cell")


def warning_for(db: Database, cells: Ints | None) -> str | None:
    """The faults in these cells, or in all."""
    sql = "SELECT cell, unnest(faults, recursive := true) FROM internal.sea_cell ORDER BY ALL"
    wanted = None if cells is None else set(cells.tolist())
    faults = [
        f"{_IN_WORDS[problem].format(label(key))} at {lon:.5f}, {lat:.5f}"
        for cell, problem, key, lon, lat in db.rows(sql)
        if wanted is None or cell in wanted
    ]
    if not faults:
        return None
    more = f", and {len(faults) - _EXAMPLES:,} more" if len(faults) > _EXAMPLES else ""
    return (
        f"The coastline has faults, near which the sea is a guess: {'; '.join(faults[:_EXAMPLES])}{more}. "
        "The view coastline_problem lists them."
    )
