"""Products that are a Python function, and the decorator that declares one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from osm_pipeline._util.progress import Progress
from osm_pipeline._util.quoting import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.config.products import EdgeSettings
from osm_pipeline.config.toml_file import converted
from osm_pipeline.errors import BadInput
from osm_pipeline.products.base import Built, Product
from osm_pipeline.products.scope import Step
from osm_pipeline.products.table import TableProduct, in_groups
from osm_pipeline.products.user_code import function_at, running_user_code

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store


from typing import Self

import duckdb
import pandas as pd
import pyarrow as pa
import shapely

from osm_pipeline.model.elements import TAGS
from osm_pipeline.store.database import Database

Function = TypeVar("Function", bound=Callable[..., Any])
_DECLARED = "_osm_pipeline_product"
_RESULT = "_product_result"
_TAKING_SQL = ("execute", "executemany", "sql", "query", "from_query")
_WITHOUT_EFFECT = ("begin", "commit", "rollback", "checkpoint", "close")
_REFUSED = ("TRANSACTION", "SET", "PRAGMA", "ATTACH", "DETACH")


@dataclass(frozen=True)
class _Declaration:
    edges: Sequence[Mapping[str, Any]]
    version: str


def product(
    function: Function | None = None, /, *, edges: Sequence[Mapping[str, Any]] = (), version: str | int = 1
) -> Any:
    """Declares a function as a product. The setting `products.NAME.python` then gives it its name.

    It is called as `function(scope, connection)`, and returns an Arrow table, a DataFrame or a GeoDataFrame.
    `scope` is None for a full build. For a partial refresh, it is an Arrow table of the keys whose rows are
    wanted, and any other rows are dropped. `connection` is a read-only DuckDB connection to the store, with
    the spatial functions.

    Args:
        edges: What it reads. Each has the keys of `[[edges]]` in the settings, without `downstream`.
        version: Change it when the function would give other rows. The product is then rebuilt.
    """

    def declare(function: Function) -> Function:
        setattr(function, _DECLARED, _Declaration(edges, str(version)))
        return function

    return declare(function) if function else declare


class _OtherColumns(Exception):
    """A partial result does not fit the table."""


@dataclass(frozen=True, kw_only=True)
class PythonProduct(TableProduct):
    place: str
    function: Callable[..., Any] | None = None
    version: str = ""

    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        for name, settings in home.settings.products.items():
            if settings.python:
                each = cls(
                    name,
                    settings.description,
                    enabled=settings.enabled,
                    built_in=False,
                    place=settings.python,
                )
                try:
                    each = each._with_its_function(home) if each.enabled else each
                except BadInput as error:
                    each = replace(each, fault=error)
                yield replace(each, description=each.description or f"The Python function {each.place}.")

    def recipe(self) -> tuple[object, ...]:
        return "python", self.place.rpartition(":")[2], None if self.fault else self.version

    def prepare(self, store: Store) -> None:
        from osm_pipeline.spatial.binding import add_functions
        from osm_pipeline.spatial.on_demand import load_extensions

        super().prepare(store)
        load_extensions(store, store.home)
        add_functions(store)

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        self._compute(store, None, table, temporary)

    def insert(self, store: Store, groups: pa.Table) -> None:
        self._compute(store, groups, _RESULT, temporary=True)
        if store.value(f"SELECT count(*) FROM {_RESULT}"):
            if not self._fits(store):
                raise _OtherColumns
            sql = f"INSERT INTO {quoted(self.name)} BY NAME FROM {_RESULT} AS own WHERE {in_groups(groups)}"
            store.execute(sql, refresh_scope=groups)
        store.execute(f"DROP TABLE {_RESULT}")

    @contextmanager
    def refresh(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        """A DataFrame's types follow its values, and casting them to the table's could change those."""
        try:
            with super().refresh(store, step, fingerprint, progress) as built:
                yield built
        except _OtherColumns:
            full = step.as_full("the function gave other columns or types than the table has")
            with self.build(store, full, fingerprint, progress) as built:
                yield built

    def _with_its_function(self, home: Home) -> PythonProduct:
        function = function_at(home, self.place)
        if not isinstance(declared := getattr(function, _DECLARED, None), _Declaration):
            raise BadInput(
                f"{self.place} is not declared as a product.", "Put @product(edges=[...]) above it."
            )
        is_list = isinstance(declared.edges, list | tuple)
        edges = [
            {**each, "downstream": self.name} if isinstance(each, Mapping) else each
            for each in (declared.edges if is_list else [declared.edges])
        ]
        return replace(
            self,
            function=function,
            version=declared.version,
            declared_edges=converted({"edges": edges}, _Edges, self.place).edges,
            description=self.description or (function.__doc__ or "").strip().partition("\n")[0],
        )

    def _compute(self, store: Store, scope: pa.Table | None, table: str, temporary: bool) -> None:
        from osm_pipeline.spatial.binding import add_macros

        assert self.function
        with store.cursor() as reader:
            add_macros(reader)
            if scope is not None:
                reader.connection.register("scope", scope)
            with running_user_code(self.place):
                rows, columns = rows_of(self.function(scope, ReadOnlyConnection(reader)), scope)
        kind = "TEMP" if temporary else ""
        store.execute(
            f"CREATE OR REPLACE {kind} TABLE {table} AS SELECT {columns} FROM _result", _result=rows
        )

    def _fits(self, store: Store) -> bool:
        stored, given = (
            {row[0]: row[1] for row in store.rows(f"DESCRIBE {each}")}
            for each in (quoted(self.name), _RESULT)
        )
        return stored.keys() == given.keys() and all(
            (given[name], kind) in ((kind, kind), ("BIGINT", "DOUBLE"))
            or not store.value(f"SELECT count({quoted(name)}) FROM {_RESULT}")
            for name, kind in stored.items()
        )


class _Edges(msgspec.Struct):
    edges: tuple[EdgeSettings, ...]


class ReadOnlyConnection:
    """Acts as DuckDB's connection does, within a read-only transaction that it cannot leave.

    It shares the writer's database, so it cannot change a setting either. That guards against mistakes only.
    """

    def __init__(self, db: Database) -> None:
        self._connection = db.connection
        self._connection.execute("BEGIN TRANSACTION READ ONLY")

    def __getattr__(self, name: str) -> Any:
        if name in _WITHOUT_EFFECT:
            return lambda: self
        member = getattr(self._connection, name)
        return self._guarded(name, member) if callable(member) else member

    def cursor(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        pass

    def _guarded(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if name in _TAKING_SQL:
                for statement in self._connection.extract_statements(
                    arguments[0] if arguments else options["query"]
                ):
                    if statement.type.name in _REFUSED:
                        raise duckdb.PermissionException(
                            f"the connection is read-only: {statement.query.strip()}"
                        )
            result = method(*arguments, **options)
            return self if result is self._connection else result

        return call


def rows_of(result: Any, scope: pa.Table | None) -> tuple[pa.Table, str]:
    """The rows, and the list for a SELECT from them."""
    if isinstance(result, pd.DataFrame):
        rows, geometries = _from_frame(result)
    elif hasattr(result, "__arrow_c_stream__"):
        rows, geometries = pa.table(result), []
    else:
        raise TypeError(f"it returned {type(result).__name__}, not an Arrow table or a DataFrame")
    if not rows.num_columns:
        if scope is None:
            raise TypeError("it returned no columns, which even an empty result needs")
        rows = scope.slice(0, 0)
    columns = (
        f"ST_GeomFromWKB({quoted(name)}) AS {quoted(name)}" if name in geometries else quoted(name)
        for name in rows.column_names
    )
    return rows, ", ".join(columns)


def _from_frame(frame: pd.DataFrame) -> tuple[pa.Table, list[str]]:
    """An index with a name, as grouping leaves, becomes a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    columns, geometries = {}, []
    for name, values in frame.items():
        first = next(iter(values.dropna().head(1)), None)
        if values.dtype.name == "geometry" or isinstance(first, shapely.Geometry):
            shapes: Any = values.array
            shapes = shapes.to_crs(4326) if getattr(shapes, "crs", None) else shapes
            known = [each if isinstance(each, shapely.Geometry) else None for each in shapes]
            wkb = shapely.to_wkb(known, flavor="iso")
            columns[str(name)] = pa.array(wkb, pa.binary())
            geometries.append(str(name))
        elif name in ("geom", "geometry") and isinstance(
            first, bytes | bytearray
        ):  # as DuckDB gives them to pandas
            columns[str(name)] = pa.array(values, pa.binary(), from_pandas=True)
            geometries.append(str(name))
        else:
            is_map = name == "tags" and isinstance(first, dict)
            columns[str(name)] = pa.array(values, TAGS if is_map else None, from_pandas=True)
    return pa.table(columns), geometries
