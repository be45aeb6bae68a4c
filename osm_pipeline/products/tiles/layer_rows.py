"""Runs a layer's query, and gives its result the form of the engine's rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import xxhash
from duckdb.sqltypes import DuckDBPyType

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput
from osm_pipeline.products.query.tree import with_column, with_files_from
from osm_pipeline.products.tiles import pack
from osm_pipeline.products.tiles.rows import ROWS, properties_of
from osm_pipeline.products.tiles.tileset import LayerQuery, Tileset
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store
from osm_pipeline.store.user_queries import check_product_query, message_of

_NUMBERS = ("min_zoom", "max_zoom", "sort_key")
_BATCH_ROWS = 32_768
_NO_KEY = np.iinfo(np.int64).min
_FIELD_TYPES = {"VARCHAR": "String", "string": "String", "BOOLEAN": "Boolean", "bool": "Boolean"}


class LayerRows:
    def __init__(self, store: Store, tileset: Tileset, number: int) -> None:
        self._store, self._tileset, self.number = store, tileset, number
        self.query: LayerQuery = tileset.layers[number]
        self.fields: dict[str, str] = {}  # the type of each attribute that it has seen
        self.key_types: dict[str, str] = {}  # empty if its rows go by their digests

    def all(self, db: Database) -> Iterator[pa.Table]:
        with self._explained():
            statements = db.connection.extract_statements(self.query.sql)
            if [statement.type.name for statement in statements] != ["SELECT"]:
                raise self._invalid("it is not a single SELECT", "Write one query.")
            check_product_query(self._store, self._select())
            with self._relation(db, f"query({literal(self._select())})").to_arrow_reader(
                _BATCH_ROWS
            ) as batches:
                yield from (self._rows_of(pa.table(batch)) for batch in batches)

    def read(self, clauses: str, most: int) -> pa.Table | None:
        """`clauses` stand in for tables. None if there are more than `most` rows. Use a transaction."""
        select = (
            f"{'WITH ' if clauses else ''}{clauses} FROM query({literal(self._select())}) LIMIT {most + 1}"
        )
        with self._explained():
            # By way of a table, since planning a long query takes longer than running it on a few rows.
            count = self._store.value(f"CREATE TEMP TABLE _layer AS {select}")
            relation = self._relation(self._store, "_layer")
            result = relation.to_arrow_table() if 0 < count <= most else ROWS.empty_table()
            self._store.execute("DROP TABLE _layer")
        return None if count > most else self._rows_of(result)

    def _select(self) -> str:
        query = self.query
        select = with_column(query.sql, *query.added_key) if query.added_key else query.sql
        return with_files_from(self._store.home.path, select)

    def _relation(self, db: Database, table: str) -> duckdb.DuckDBPyRelation:
        """With `wkb`, the three numbers, the keys and then the attributes, in types that a tile has."""
        described = db.connection.sql(f"FROM {table}")
        types = dict(zip(described.columns, described.types, strict=True))
        special = {name.lower(): types.pop(name) for name in [*types] if name.lower() in ("geom", *_NUMBERS)}
        if "geom" not in special or special["geom"].id != "geometry":
            raise self._invalid(
                "it has no column geom of the type GEOMETRY", "Select one, as in `SELECT geom, name`."
            )
        for name in special.keys() - {"geom"}:
            if _tile_type(special[name]) in ("VARCHAR", "BOOLEAN") and special[name].id != "null":
                raise self._invalid(
                    f"its column {name} is no number", "Cast it to one, or give it another name."
                )
        by_name = {name.lower(): kind for name, kind in types.items()} | special
        self.key_types = {key: str(by_name.get(key)) for key in self.query.keys}
        if not all(
            each == "VARCHAR" or each.endswith(("INT", "INTEGER")) for each in self.key_types.values()
        ):
            self.key_types = {}
        columns = ["ST_AsWKB(geom)", *(f"{name if name in special else 'NULL'}::DOUBLE" for name in _NUMBERS)]
        columns += (f"{quoted(key)}::{_tile_type(by_name[key])}" for key in self.key_types)
        added = self.query.added_key[1] if self.query.added_key else None
        columns += self._attributes({name: kind for name, kind in types.items() if name.lower() != added})
        return db.connection.sql(f"SELECT {', '.join(columns)} FROM {table} WHERE geom IS NOT NULL")

    def _attributes(self, types: dict[str, DuckDBPyType]) -> Iterator[str]:
        """No two attributes of a row may share a name, so a map's entry gives way."""
        plain = {name: _tile_type(kind) for name, kind in types.items() if kind.id != "map"}
        self.fields |= {name: _FIELD_TYPES.get(kind, "Number") for name, kind in plain.items()}
        yield from (f"{quoted(name)}::{kind} AS {quoted(name)}" for name, kind in plain.items())
        taken = f"[{', '.join(map(literal, plain))}]"
        for name in (each for each in types if each not in plain):
            values: Any = types[name].children[1][1]
            column = f"{quoted(name)}::MAP(VARCHAR, {_tile_type(values)})"
            entries = f"[entry FOR entry IN map_entries({column}) IF NOT list_contains({taken}, entry.key)]"
            yield f"map_from_entries({entries}) AS {quoted(name)}"
            taken = f"list_concat({taken}, map_keys({column}))"

    def _rows_of(self, result: pa.Table) -> pa.Table:
        if not len(result):
            return ROWS.empty_table()
        settings, first_attribute = self._tileset.settings, 4 + len(self.key_types)
        low, high, sort_keys = (to_numpy(column, np.nan) for column in result.columns[1:4])
        low = np.fmin(np.fmax(np.ceil(low), settings.min_zoom), settings.max_zoom + 1)
        high = np.fmax(np.fmin(np.floor(high), settings.max_zoom), -1)
        numbers = np.stack([low, high, np.nan_to_num(sort_keys)], axis=1)[low <= high] + 0.0  # no -0
        result = arrays.only(result, low <= high)
        attributes, wkb = (
            result.select(range(first_attribute, result.num_columns)),
            result[0].cast(pa.large_binary()),
        )
        for column in (each for each in attributes.columns if pa.types.is_map(each.type)):
            kind = _FIELD_TYPES.get(str(column.type.item_type), "Number")
            self.fields |= dict.fromkeys(arrays.ragged(column)[1].field(0).unique().to_pylist(), kind)
        properties = properties_of(attributes)
        as_bytes = arrays.binary_of(numbers.view(np.uint8).ravel(), np.arange(len(numbers) + 1) * 24)
        digests = _digests(pack.joined(as_bytes, properties, wkb).to_pylist())
        keys = keys_of(result.select(range(4, first_attribute))) if self.key_types else digests
        low, high = numbers[:, :2].T.astype(np.int64)
        layers = np.full(len(keys), self.number)
        return pa.table(
            [layers, keys, numbers[:, 2].copy(), digests, low, high, properties, wkb], schema=ROWS
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (
            duckdb.ProgrammingError,
            duckdb.DataError,
            duckdb.NotSupportedError,
            pa.ArrowException,
            OSError,
        ) as error:
            if is_interruption(error):
                raise
            raise self._invalid(
                message_of(error).partition("\n")[0].rstrip("."),
                "Correct its query, or a view that it reads.",
            ) from None

    def _invalid(self, fault: str, remedy: str) -> BadInput:
        key = f"tilesets.{self._tileset.name}.layers.{self.query.name}"
        return invalid(self._store.home.settings_file, key, fault, remedy)


def keys_of(groups: pa.Table) -> Ints:
    """One number for each row's values, which are whole numbers or texts."""
    if groups.num_columns == 1 and pa.types.is_integer(groups[0].type):
        return to_numpy(groups[0], _NO_KEY).astype(np.int64)
    return _digests(
        repr(row).encode() for row in zip(*(each.to_pylist() for each in groups.columns), strict=True)
    )


def _tile_type(kind: DuckDBPyType) -> str:
    if kind.id.endswith(("int", "integer")):
        return "UBIGINT" if kind.id == "ubigint" else "BIGINT"
    return {"boolean": "BOOLEAN", "float": "FLOAT", "double": "DOUBLE", "decimal": "DOUBLE"}.get(
        kind.id, "VARCHAR"
    )


def _digests(contents: Iterable[bytes]) -> Ints:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64).view(np.int64)
