"""The connection that a product in Python gets."""

from collections.abc import Callable
from typing import Any, Self

import duckdb

from osm_pipeline.store.database import Database

_TAKING_SQL = ("execute", "executemany", "sql", "query", "from_query")
_WITHOUT_EFFECT = ("begin", "commit", "rollback", "checkpoint", "close")
_REFUSED = ("TRANSACTION", "SET", "PRAGMA", "ATTACH", "DETACH")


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
