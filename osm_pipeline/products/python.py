"""Products that are a Python function, and the decorator that declares one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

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
from osm_pipeline.products.user_code import function_at

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store


Function = TypeVar("Function", bound=Callable[..., Any])
_DECLARED = "_osm_pipeline_product"
_RESULT = "_product_result"


@dataclass(frozen=True)
class _Declaration:
    edges: Sequence[Mapping[str, Any]]
    version: str


@overload
def product(function: Function, /) -> Function: ...
@overload
def product(
    *, edges: Sequence[Mapping[str, Any]] = (), version: str | int = 1
) -> Callable[[Function], Function]: ...
def product(
    function: Function | None = None, /, *, edges: Sequence[Mapping[str, Any]] = (), version: str | int = 1
) -> Any:
    """Declares a function as a product. The setting `products.NAME.python` then gives it its name.

    It is called as `function(scope, connection)`, and returns an Arrow table, a DataFrame or a GeoDataFrame.
    `scope` is None for a full build. For a partial refresh, it is an Arrow table of the keys whose rows are
    wanted, and any other rows are dropped. `connection` is a read-only DuckDB connection to the store, with
    the spatial functions.

    Args:
        edges: How far a change reaches. Each has the keys of the setting `[[edges]]`, without `downstream`.
        version: A change rebuilds the product, as an edit of its source does.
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
    source_hash: str = ""
    _queries: list[str] = field(default_factory=list, compare=False)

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
        return (
            "python",
            self.place.rpartition(":")[2],
            None if self.fault else [self.version, self.source_hash],
        )

    @property
    def is_audited(self) -> bool:
        return True

    def queries_run(self) -> list[str]:
        queries = self._queries.copy()
        self._queries.clear()
        return queries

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
        function, source_hash, sources = function_at(home, self.place)
        if not isinstance(declared := getattr(function, _DECLARED, None), _Declaration):
            raise BadInput(f"{self.place} is not declared as a product.", "Put @product above it.")
        is_list = isinstance(declared.edges, list | tuple)
        edges = [
            {**each, "downstream": self.name} if isinstance(each, Mapping) else each
            for each in (declared.edges if is_list else [declared.edges])
        ]
        return replace(
            self,
            function=function,
            version=declared.version,
            source_hash=source_hash,
            sources=sources,
            declared_edges=converted({"edges": edges}, _Edges, self.place).edges,
            description=self.description or (function.__doc__ or "").strip().partition("\n")[0],
        )

    def _compute(self, store: Store, scope: pa.Table | None, table: str, temporary: bool) -> None:
        from osm_pipeline.products.python_io import ReadOnlyConnection, call_with
        from osm_pipeline.products.surroundings import ScopeViews

        def note(sql: str) -> None:
            self._queries.append(sql)
            views.add_for(sql)

        assert self.function
        with store.cursor() as reader:
            views = ScopeViews.around(store, reader, self.edges, scope)
            connection = ReadOnlyConnection(reader, store.home.path, note)
            rows, columns = call_with(connection, self.place, self.function, "scope", scope)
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
