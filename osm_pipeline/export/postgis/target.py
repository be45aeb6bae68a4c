"""PostgreSQL's side of a sync: one schema, the tables that `sync` has made in it, and their positions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from typing import Any

import pyarrow as pa

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.export.postgis.columns import Column
from osm_pipeline.export.postgis.connection import Session

POSITIONS = "osm_pipeline_sync"
# This trigger refuses other writers, and marks a table as ours. Unlike an oid, it survives pg_dump.
_GUARD = "osm_pipeline_guard"
_NAME_BYTES = 63
_SYSTEM_COLUMNS = ("tableoid", "xmin", "xmax", "cmin", "cmax", "ctid")
_KEYS_AT_ONCE = 10_000

_GUARD_FUNCTION = """
    CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF current_setting('osm_pipeline.is_syncing', true) = 'on' THEN RETURN NULL; END IF;
        -- Replication and restores switch triggers off this way. They may write, but the stamp goes.
        IF current_setting('session_replication_role') = 'replica' THEN
            PERFORM pg_advisory_xact_lock(hashtext('osm-pipeline'), hashtext(TG_TABLE_SCHEMA));
            EXECUTE format('COMMENT ON TRIGGER %I ON %s IS NULL', TG_NAME, TG_RELID::regclass);
            RETURN NULL;
        END IF;
        RAISE '%.% is a copy that only `osm-pipeline sync` writes to', TG_TABLE_SCHEMA, TG_TABLE_NAME
            USING HINT = 'Correct the store with `osm-pipeline edit`, or edit a copy of this table.';
    END $$
"""
_POSITIONS_TABLE = """
    CREATE TABLE {table} (
        table_name    text PRIMARY KEY,
        change_set_id bigint NOT NULL,
        sequence      bigint,
        source_time   timestamptz,
        row_count     bigint NOT NULL,
        cursor        text NOT NULL,
        version       text NOT NULL,
        columns       text[] NOT NULL,
        synced_at     timestamptz NOT NULL DEFAULT now())
"""
_RELATIONS = f"""
    SELECT relname, tgenabled = 'A', obj_description(pg_trigger.oid, 'pg_trigger')
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN pg_trigger ON tgrelid = pg_class.oid AND tgname = '{_GUARD}'
    WHERE nspname = $1
"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
"""
_INDEXES = """
    SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey))
    FROM pg_index WHERE indrelid = $1::regclass AND indisvalid AND indpred IS NULL
"""
# Switching the trigger, or rewriting a column, gives its row in the catalog a new transaction id.
_SEAL = f"""
    SELECT md5(string_agg(xmin::text, ' ' ORDER BY place))
    FROM (SELECT xmin, 0 AS place FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname = '{_GUARD}'
          UNION ALL
          SELECT xmin, attnum FROM pg_attribute
          WHERE attrelid = $1::regclass AND attname = ANY($2::name[])) AS own
"""
_LACKS_IDENTITY = """
    SELECT FROM pg_class WHERE oid = $1::regclass AND relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = $1::regclass AND indisprimary)
"""
_POSTGIS_SCHEMA = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgis'"


@dataclass(frozen=True)
class Position:
    """A row of the table of positions."""

    table_name: str
    change_set_id: int
    sequence: int | None
    source_time: datetime | None
    row_count: int
    cursor: str
    version: str
    columns: list[str]  # those that `sync` made, since a user may add others

    @property
    def stamp(self) -> str:
        """It begins the comment on the table's trigger, and so goes wherever a dump of the table goes."""
        return f"{self.cursor} {self.version}"


_POSITION_COLUMNS = [each.name for each in fields(Position)]


class Target:
    """Holds the schema's lock until the session's transaction ends."""

    def __init__(self, session: Session, schema: str) -> None:
        self._session, self.schema = session, schema
        _check_name(schema, "the schema", "Choose another.")
        session.execute("SELECT pg_advisory_xact_lock(hashtext('osm-pipeline'), hashtext($1))", [schema])
        self._use_postgis()
        session.execute("SET LOCAL osm_pipeline.is_syncing = on")
        if not self._rows("SELECT FROM pg_namespace WHERE nspname = $1", schema):
            session.execute(f"CREATE SCHEMA {quoted(schema)}")
        # For each name, whether its guard is always on. None for what `sync` did not make.
        relations = self._rows(_RELATIONS, schema)
        self._guards: dict[str, bool | None] = {name: is_on for name, is_on, _ in relations}
        self._stamps: dict[str, str | None] = {name: stamp for name, _, stamp in relations}
        self.refuse_if_taken(POSITIONS)
        if not self._guards.get(POSITIONS):
            session.execute(_GUARD_FUNCTION.format(function=self._qualified(_GUARD)))
            if not self.owns(POSITIONS):
                session.execute(_POSITIONS_TABLE.format(table=self._qualified(POSITIONS)))
            self._guard(POSITIONS)
        stored = self._rows(f"SELECT {', '.join(_POSITION_COLUMNS)} FROM {self._qualified(POSITIONS)}")
        self.positions = {row[0]: Position(*row) for row in sorted(stored)}
        # Read before any row is written, so that the next sync notices an edit that is made meanwhile.
        self._seals = {
            name: self._seal(name, each.columns) for name, each in self.positions.items() if self.owns(name)
        }

    def owns(self, table: str) -> bool:
        return self._guards.get(table) is not None

    def is_at_its_position(self, table: str) -> bool:
        """A table without a stamp is not known to be elsewhere, but it is not untouched."""
        stamp = self._stamps[table]
        return stamp is None or f"{stamp} ".startswith(f"{self.positions[table].stamp} ")

    def is_untouched(self, table: str) -> bool:
        """Whether its trigger has kept every other writer out since the last sync."""
        return self._stamps[table] == f"{self.positions[table].stamp} {self._seals[table]}"

    def refuse_if_taken(self, table: str) -> None:
        if table in self._guards and not self.owns(table):
            # Its trigger is the only sign that a table is ours.
            raise BadInput(
                f"{self.schema}.{table} exists, and `sync` did not make it, or its trigger was dropped. "
                "Nothing was changed.",
                "Choose another schema with --schema, or rename or drop that table.",
            )

    def has_columns(self, table: str, columns: Sequence[Column]) -> bool:
        made = self.positions[table].columns
        return made == [each.name for each in columns] and {*columns} <= self._columns(table)

    def create(self, table: str, columns: Sequence[Column]) -> None:
        _check_name(table, "a table", "Give the class or the product a shorter name.")
        listed = ", ".join(_definition(table, each) for each in columns)
        self._session.execute(f"CREATE TABLE {self._qualified(table)} ({listed})")
        self._guard(table)

    def empty(self, table: str, columns: Sequence[Column]) -> None:
        """Leaves it with these columns and no rows. It stays, and so do the user's grants and views."""
        name, present = self._qualified(table), self._columns(table)
        ours = {each.name for each in columns}
        ours.update(self.positions[table].columns if table in self.positions else ())
        changes = [f"DROP COLUMN {quoted(each.name)}" for each in present - {*columns} if each.name in ours]
        changes += [f"ADD COLUMN {_definition(table, each)}" for each in columns if each not in present]
        if not self._guards[table]:
            self._guard(table)
        if changes:
            self._session.execute(f"TRUNCATE {name}; ALTER TABLE {name} {', '.join(changes)}")
        else:  # TRUNCATE would lock readers out until the copy has ended
            self._identify_rows(table)
            self._session.execute(f"DELETE FROM {name}")

    def copy(self, table: str, columns: Sequence[Column], data: Iterable[memoryview]) -> int:
        with self._session.copy(
            f"COPY {self._qualified(table)} ({_listed(c.name for c in columns)}) FROM STDIN"
        ) as copy:
            for lines in data:
                copy.write(lines)
        return self._session.rowcount

    def delete(self, table: str, groups: pa.Table) -> int:
        """Deletes the rows that match one of the groups, NULL matching NULL, and says how many."""
        deleted = 0
        for batch in groups.to_batches(_KEYS_AT_ONCE):
            # No index serves IS NOT DISTINCT FROM, so each pattern of NULLs gets a statement of its own.
            by_pattern = defaultdict(list)
            for group in batch.to_pylist():
                known = {name: value for name, value in group.items() if value is not None}
                by_pattern[*known].append(known.values())
            for names, values in by_pattern.items():
                conditions = [f"{quoted(name)} IS NULL" for name in groups.column_names if name not in names]
                kinds = ("text" if groups[name].type == pa.string() else "bigint" for name in names)
                if lists := ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(kinds, 1)):
                    conditions.append(f"({_listed(names)}) IN (SELECT * FROM unnest({lists}))")
                sql = f"DELETE FROM {self._qualified(table)} WHERE {' AND '.join(conditions)}"
                deleted += self._session.execute(sql, [*map(list, zip(*values, strict=True))]).rowcount
        return deleted

    def index(
        self, table: str, columns: Sequence[Column], primary_key: str | None, keys: Sequence[Sequence[str]]
    ) -> None:
        """Ends a whole copy. Missing indexes are quicker to add after a first copy than before it."""
        name = self._qualified(table)
        present = [{*names} for (names,) in self._rows(_INDEXES, name)]
        if primary_key and {primary_key} not in present:
            self._session.execute(f"ALTER TABLE {name} ADD PRIMARY KEY ({quoted(primary_key)})")
        spatial = [("gist", [each.name]) for each in columns if each.is_geometry]
        for method, names in (*spatial, *(("btree", names) for names in keys)):
            if {*names} not in present:
                self._session.execute(f"CREATE INDEX ON {name} USING {method} ({_listed(names)})")
        self._session.execute(f"ANALYZE {name}")
        self._identify_rows(table)
        self._seals[table] = self._seal(table, [each.name for each in columns])

    def _identify_rows(self, table: str) -> None:
        """A publication refuses a DELETE unless it can tell its subscribers which rows those are."""
        if self._rows(_LACKS_IDENTITY, self._qualified(table)):
            self._session.execute(f"ALTER TABLE {self._qualified(table)} REPLICA IDENTITY FULL")

    def drop(self, table: str) -> None:
        """Also forgets its position. Another table that has taken its name stays."""
        if self.owns(table):
            self._session.execute(f"DROP TABLE {self._qualified(table)}")
        self._forget(table)

    def save(self, position: Position) -> None:
        if position != self.positions.get(position.table_name):
            self._forget(position.table_name)
            places = ", ".join(f"${number + 1}" for number in range(len(_POSITION_COLUMNS)))
            sql = f"INSERT INTO {self._qualified(POSITIONS)} ({_listed(_POSITION_COLUMNS)}) VALUES ({places})"
            self._session.execute(sql, astuple(position))
        stamp = f"{position.stamp} {self._seals[position.table_name]}"
        if stamp != self._stamps.get(position.table_name):
            table = self._qualified(position.table_name)
            self._session.execute(f"COMMENT ON TRIGGER {_GUARD} ON {table} IS {literal(stamp)}")

    def _forget(self, table: str) -> None:
        self._session.execute(f"DELETE FROM {self._qualified(POSITIONS)} WHERE table_name = $1", [table])

    def _use_postgis(self) -> None:
        if not self._rows(_POSTGIS_SCHEMA):
            if not self._rows("SELECT FROM pg_available_extensions WHERE name = 'postgis'"):
                raise BadInput(
                    "The PostgreSQL server has no PostGIS.", "Install it there, and run `sync` again."
                )
            schema = self._rows("SELECT coalesce(current_schema(), 'public')")[0][0]
            self._session.execute(f"CREATE EXTENSION postgis SCHEMA {quoted(schema)}")
        self._session.execute(f"SET LOCAL search_path = {self._rows(_POSTGIS_SCHEMA)[0][0]}")

    def _guard(self, table: str) -> None:
        name = self._qualified(table)
        if not self.owns(table):
            self._session.execute(
                f"""CREATE TRIGGER {_GUARD} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
                    ON {name} EXECUTE FUNCTION {self._qualified(_GUARD)}()"""
            )
        self._session.execute(f"ALTER TABLE {name} ENABLE ALWAYS TRIGGER {_GUARD}")

    def _seal(self, table: str, columns: list[str]) -> str:
        seal: str = self._rows(_SEAL, self._qualified(table), columns)[0][0]
        return seal

    def _columns(self, table: str) -> set[Column]:
        return {Column(*row) for row in self._rows(_COLUMNS, self._qualified(table))}

    def _qualified(self, name: str) -> str:
        return f"{quoted(self.schema)}.{quoted(name)}"

    def _rows(self, sql: str, *parameters: object) -> list[Any]:
        return self._session.execute(sql, parameters).fetchall()


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def _definition(table: str, column: Column) -> str:
    remedy = "Give it another name in the mapping or in the product."
    _check_name(column.name, f"a column of {table}", remedy)
    if column.name in _SYSTEM_COLUMNS:
        raise UsageError(f"{table} has a column {column.name}, and PostgreSQL reserves that name.", remedy)
    return f"{quoted(column.name)} {column.type}"


def _check_name(name: str, what: str, remedy: str) -> None:
    """PostgreSQL would cut a longer name short without an error."""
    if not 0 < len(name.encode(errors="replace")) <= _NAME_BYTES or not name.isprintable():
        raise UsageError(
            f"{name!r} cannot name {what} in PostgreSQL, which takes 1 to {_NAME_BYTES} bytes of text.",
            remedy,
        )
