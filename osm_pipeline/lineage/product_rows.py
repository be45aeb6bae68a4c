"""The tables `internal.product_row` and `product_history_cause`: when products' rows came and went, and why.

A row that is there has its newest content, and one that has gone has its last.
"""

import json
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from osm_pipeline._util.quoting import literal
from osm_pipeline.lineage.forgetting import remove_mappers
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.store.database import Database

_IS_OPEN = "product = $product AND went_in IS NULL"
_EMPTIED = "content = NULL, geom = NULL, lon = NULL, lat = NULL, digest = NULL"
_PRUNABLE = "went_in <= ? AND content NOT NULL"
_CONTENT = ("digest", "feature_key", "content", "geom", "is_borrowed", "area_key", "lon", "lat")
_ADD = f"""
    INSERT INTO internal.product_row BY NAME
    SELECT $after + row_number() OVER (ORDER BY feature_key, identity) AS row_id, $product AS product,
           $is_finding AS is_finding, $first AS came_from, $last AS came_in, identity, {", ".join(_CONTENT)}
    FROM {{rows}} AS fresh
    WHERE NOT EXISTS (FROM internal.product_row WHERE {_IS_OPEN} AND identity = fresh.identity)
    ORDER BY row_id
"""
_RENEW = f"""
    UPDATE internal.product_row AS own SET {", ".join(f"{name} = fresh.{name}" for name in _CONTENT)}
    FROM {{rows}} AS fresh WHERE {_IS_OPEN} AND own.identity = fresh.identity
"""
_CLOSE = f"""
    UPDATE internal.product_row SET went_from = $first, went_in = $last, identity = NULL, digest = NULL
    WHERE {_IS_OPEN} AND {{condition}}
"""
_EVENTS = """
    SELECT row_id, if(went_in IS NULL, 'came', 'went') AS event, feature_key, content, ST_AsWKB(geom) AS wkb
    FROM internal.product_row WHERE row_id > $after OR row_id IN (FROM gone) ORDER BY row_id
"""


_WITH_MOVED_FEATURES = f"""
    SELECT row_id, feature_key, if(is_borrowed, NULL, ST_AsWKB(geom)) AS wkb FROM internal.product_row
    WHERE {_IS_OPEN} AND feature_key IN (SELECT feature_key FROM feature_change WHERE change_set_id >= $first)
"""
_MOVE = """
    UPDATE internal.product_row AS own
    SET geom = ST_GeomFromWKB(wkb), area_key = place.area_key, lon = place.lon, lat = place.lat
    FROM place WHERE own.row_id = place.row_id AND wkb NOT NULL
"""
_MENDED = """
    UPDATE internal.product_row SET went_from = ?
    WHERE row_id IN (FROM gone) AND row_id IN (SELECT row_id FROM product_history_cause WHERE event = 'went')
"""
_PAUSE = """
    INSERT INTO internal.history_pause
    SELECT product, change_set_id, definition FROM internal.watermark
    WHERE definition NOT NULL AND product = coalesce(?, product)
      AND product NOT IN (SELECT product FROM internal.history_pause)
"""


class Span(NamedTuple):
    """The change sets in one of which something happened. Without a `first`, a definition has changed."""

    first: int | None
    last: int


class ProductRows:
    """One product's record, within the transaction of a refresh. `rows` names a table of fresh rows."""

    def __init__(self, db: Database, product: str, span: Span) -> None:
        self._db, self._own, self._span = db, {"product": product}, span._asdict()
        self._after = 0
        self._gone = pa.table({"row_id": pa.array([], pa.int64())})
        is_open = _IS_OPEN.replace("$product", literal(product))
        self.open_rows = f"SELECT identity, digest FROM internal.product_row WHERE {is_open}"

    def write(self, rows: str, gone: str, *, is_finding: bool) -> None:
        """`rows` are new or changed. `gone` is a table with the `identity` of those that have left."""
        db, condition = self._db, f"identity IN (SELECT identity FROM {gone})"
        self._after = db.value("SELECT coalesce(max(row_id), 0) FROM internal.product_row")
        sql = f"SELECT row_id FROM internal.product_row WHERE {_IS_OPEN} AND {condition}"
        if len(found := db.arrow(sql, self._own)):
            self._gone = found
            db.execute(_CLOSE.format(condition=condition), self._own | self._span)
        db.execute(_RENEW.format(rows=rows), self._own)
        more = {"after": self._after, "is_finding": is_finding}
        db.execute(_ADD.format(rows=rows), self._own | self._span | more)

    def events(self, *, only_gone: bool) -> pa.Table:
        """The rows that `write` has added or closed."""
        return self._db.arrow(_EVENTS, {"after": None if only_gone else self._after}, gone=self._gone)

    def add_causes(self, causes: pa.Table) -> None:
        self._db.append("product_history_cause", causes)

    def count_as_mended(self, first: int) -> None:
        """Those that went with a new definition, but that an edit from `first` on has reached."""
        self._db.execute(_MENDED, [first], gone=self._gone)

    def with_moved_features(self, first: int) -> pa.Table:
        """The rows whose features have changed from `first` on. `wkb` is a shape of their own."""
        return self._db.arrow(_WITH_MOVED_FEATURES, self._own | {"first": first})

    def move(self, place: pa.Table) -> None:
        self._db.execute(_MOVE, place=place)

    def redefine(self, *, has_history: bool, is_finding: bool) -> None:
        if not has_history:
            self._db.execute(_CLOSE.format(condition="true"), self._own | self._span)
        sql = """UPDATE internal.product_row SET is_finding = $now
                 WHERE product = $product AND is_finding <> $now"""
        self._db.execute(sql, self._own | {"now": is_finding})


def pause_history(db: Database, product: str | None = None) -> None:
    """Before the watermark of one product is lost, or those of all."""
    if _has_them(db):
        db.execute(_PAUSE, [product])


def resume_history(db: Database, product: str) -> tuple[int, str]:
    """The change set and the fingerprint that it had then, or 0."""
    sql = "DELETE FROM internal.history_pause WHERE product = ? RETURNING change_set_id, definition"
    change_set_id, definition = next(iter(db.rows(sql, [product])), (0, ""))
    return change_set_id, definition


def set_dismissed(db: Database, row_ids: Collection[int], change_set_id: int | None) -> None:
    sql = "UPDATE internal.product_row SET dismissed_in = ? WHERE row_id IN (SELECT unnest(?::BIGINT[]))"
    db.execute(sql, [change_set_id, [*row_ids]])


def has_rows_to_prune(db: Database, horizon: int | None) -> bool:
    return bool(db.value(f"SELECT count(*) FROM internal.product_row WHERE {_PRUNABLE}", [horizon]))


def prune_product_rows(db: Database, horizon: int) -> None:
    db.execute(f"UPDATE internal.product_row SET {_EMPTIED} WHERE {_PRUNABLE}", [horizon])


def redact_product_rows(db: Database, held_since: int) -> None:
    """Nothing tells what a query has copied, so all rows of that time are emptied.

    The rebuild that follows a removal fills those that are still there.
    """
    if _has_them(db):
        sql = f"UPDATE internal.product_row SET {_EMPTIED} WHERE coalesce(went_in >= ?, true)"
        db.execute(sql, [held_since])


def forget_names(db: Database, names: Names) -> int | None:
    """Returns the first change set that had one."""
    if not _has_them(db):
        return None
    texts = db.rows("SELECT DISTINCT content FROM internal.product_row WHERE content NOT NULL")
    if naming := [content for (content,) in texts if _names_one(json.loads(content), names)]:
        sql = f"UPDATE internal.product_row SET {_EMPTIED} WHERE content IN (SELECT unnest(?::VARCHAR[]))"
        db.execute(sql, [naming])
    return remove_mappers(db, names, "product_history_cause", "change_set_id")


def _names_one(value: object, names: Names) -> bool:
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return any(_names_one(each, names) for each in parts)
    return isinstance(value, str) and (names.is_forgotten(value) or names.without_mentions(value) != value)


def _has_them(db: Database) -> bool:
    """A removal also cleans the copies from before a migration."""
    return bool(db.rows("FROM duckdb_tables() WHERE schema_name = 'internal' AND table_name = 'product_row'"))
