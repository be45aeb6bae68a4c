"""The tables `internal.product_row` and `product_history_cause`: when products' rows came and went, and why.

A row that is there has its newest content, and one that has gone has its last.
"""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa

from osm_pipeline._util.quoting import literal
from osm_pipeline.lineage.forgetting import remove_mappers
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.store.database import Database

_IS_OPEN = "product = $product AND went_in IS NULL"
_EMPTIED = "content = NULL, geom = NULL, lon = NULL, lat = NULL, digest = NULL"
_PRUNABLE = "went_in <= ? AND content NOT NULL"
_PLACE = ("geom", "is_borrowed", "is_at_edge", "is_unknown", "area_key", "lon", "lat")
_CONTENT = ("digest", "feature_key", "content", "is_kept_open", *_PLACE)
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
    SELECT row_id, if(went_in IS NULL, 'came', 'went') AS event, feature_key, content, ST_AsWKB(geom) AS wkb,
           CASE WHEN NOT (is_kept_open AND event = 'went') THEN NULL
                WHEN list_count({fault}) = len({fault}) THEN {fault}::VARCHAR
                ELSE row_id::VARCHAR END AS kept_fault
    FROM internal.product_row
    WHERE NOT is_at_edge AND (row_id > $after AND split_from IS NULL OR row_id IN (FROM gone))
    ORDER BY row_id
"""
_MAY_HAVE_MOVED = f"""
    SELECT DISTINCT feature_key,
           feature_key IN (SELECT feature_key FROM feature_change WHERE change_set_id >= $first)
               AS has_changed
    FROM internal.product_row WHERE {_IS_OPEN} AND (is_borrowed OR has_changed)
"""
_AS_FRESH = f"""
    INSERT INTO {{rows}} BY NAME
    SELECT identity, digest, feature_key, content, is_kept_open, if(is_borrowed, NULL, geom) AS geom
    FROM internal.product_row ANTI JOIN {{rows}} USING (identity) ANTI JOIN {{gone}} USING (identity)
    WHERE {_IS_OPEN} AND feature_key IN (FROM wanted)
"""
_KEPT_OPEN = f"""
    SELECT identity::VARCHAR AS was, NULL::VARCHAR AS as_, feature_key, ST_AsWKB(geom) AS wkb,
           {{fault}}::VARCHAR AS fault
    FROM internal.product_row WHERE {_IS_OPEN} AND is_kept_open
"""
_DROPPED = f"""
    SELECT row_id AS finding_id, feature_key, content, geom, $since::BIGINT AS since FROM internal.product_row
    WHERE {_IS_OPEN} AND NOT is_at_edge AND identity IN ({{gone}})
    ORDER BY row_id
"""
_FINDINGS_AROUND = f"""
    SELECT row_id, identity::VARCHAR AS identity, feature_key, came_in, ST_AsWKB(geom) AS wkb,
           {{fault}} AS fault, identity IN (SELECT identity FROM {{gone}}) AS has_gone,
           dismissed_in NOT NULL AS is_dismissed
    FROM internal.product_row AS own
    WHERE {_IS_OPEN} AND NOT is_at_edge
      AND (has_gone OR own.identity IN (SELECT identity FROM {{rows}})
           OR feature_key IN (SELECT feature_key FROM {{rows}}) OR fault IN (SELECT {{fault}} FROM {{rows}}))
    ORDER BY row_id
"""
_TAKE_OVER = """
    UPDATE internal.product_row AS own SET identity = heir.identity::UUID
    FROM heir WHERE own.row_id = heir.row_id
"""
_INHERIT = f"""
    UPDATE internal.product_row AS own
    SET came_from = source.first, came_in = source.last, dismissed_in = source.dismissal,
        split_from = source.id
    FROM (SELECT heir.identity::UUID AS heir, row_id AS id, came_from AS first, came_in AS last,
                 dismissed_in AS dismissal
          FROM heir JOIN internal.product_row USING (row_id)) AS source
    WHERE {_IS_OPEN} AND identity = source.heir
"""
_INHERIT_CAUSES = """
    INSERT INTO product_history_cause
    SELECT cause.* REPLACE (own.row_id AS row_id)
    FROM internal.product_row AS own JOIN product_history_cause AS cause ON cause.row_id = split_from
    WHERE own.row_id > ? AND event = 'came'
"""
_MERGE = f"""
    UPDATE internal.product_row AS own SET merged_into = successor.id
    FROM (SELECT heir.row_id, open.row_id AS id
          FROM heir JOIN internal.product_row AS open ON open.identity = heir.identity::UUID
          WHERE {_IS_OPEN}) AS successor
    WHERE own.row_id = successor.row_id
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


class Heirs(NamedTuple):
    """The faults that go on under other keys. A fresh row goes by its identity, a finding by its id."""

    taken_over: dict[str, int]  # the row becomes that finding, whose own key has gone
    split: dict[str, int]  # the row is a further part of that finding
    merged: dict[int, str]  # the finding ends, and its fault is part of that row, which may have its key

    @property
    def rows(self) -> set[str]:
        return {*self.taken_over, *self.split, *self.merged.values()}


class ProductRows:
    """One product's record, within the transaction of a refresh. `rows` names a table of fresh rows."""

    def __init__(self, db: Database, product: str, span: Span) -> None:
        self._db, self._own, self._span = db, {"product": product}, span._asdict()
        self._after = 0
        self._gone = pa.table({"row_id": pa.array([], pa.int64())})
        is_open = _IS_OPEN.replace("$product", literal(product))
        # A load may have moved the edge, so a row that lies there never counts as unchanged.
        # Nor does one that is kept open, since the parts of its fault are judged together.
        digest = "if(is_at_edge OR is_unknown OR is_kept_open, NULL, digest) AS digest"
        self.open_rows = f"SELECT identity, {digest} FROM internal.product_row WHERE {is_open}"

    def write(self, rows: str, gone: str, heirs: Heirs | None) -> None:
        """`rows` are new or changed, and `gone` has the `identity` of those that have left.

        Only a check has `heirs`.
        """
        db, own = self._db, self._own
        self._after = db.value("SELECT coalesce(max(row_id), 0) FROM internal.product_row")
        self._close(f"is_at_edge AND identity IN (SELECT identity FROM {rows} WHERE NOT is_at_edge)")
        if heirs and heirs.merged:
            self._close(f"row_id IN ({', '.join(map(str, heirs.merged))})")
        if heirs and heirs.taken_over:
            db.execute(_TAKE_OVER, heir=_pairs(heirs.taken_over.keys(), heirs.taken_over.values()))
        self._gone = self._close(f"identity IN (SELECT identity FROM {gone})")
        db.execute(_RENEW.format(rows=rows), own)
        more = {"after": self._after, "is_finding": heirs is not None}
        db.execute(_ADD.format(rows=rows), own | self._span | more)
        if heirs and heirs.split:
            db.execute(_INHERIT, own, heir=_pairs(heirs.split.keys(), heirs.split.values()))
            db.execute(_INHERIT_CAUSES, [self._after])
        if heirs and heirs.merged:
            db.execute(_MERGE, own, heir=_pairs(heirs.merged.values(), heirs.merged.keys()))

    def _close(self, condition: str) -> pa.Table:
        sql = f"SELECT row_id FROM internal.product_row WHERE {_IS_OPEN} AND {condition}"
        if len(found := self._db.arrow(sql, self._own)):
            self._db.execute(_CLOSE.format(condition=condition), self._own | self._span)
        return found

    def events(self, fault: str, *, only_gone: bool) -> pa.Table:
        """The rows that have really come or gone with `write`. Those kept open have a `kept_fault`."""
        return self._db.arrow(
            _EVENTS.format(fault=fault), {"after": None if only_gone else self._after}, gone=self._gone
        )

    def add_causes(self, causes: pa.Table) -> None:
        self._db.append("product_history_cause", causes)

    def count_as_mended(self, first: int) -> None:
        """Those that went with a new definition, but that an edit from `first` on has reached."""
        self._db.execute(_MENDED, [first], gone=self._gone)

    def may_have_moved(self, first: int) -> pa.Table:
        """The `feature_key`s that lend a row their shape, and those of all rows if one `has_changed`."""
        return self._db.arrow(_MAY_HAVE_MOVED, self._own | {"first": first})

    def count_as_fresh(self, keys: pa.Table, rows: str, gone: str) -> None:
        """Adds the rows of these features to `rows`, without a shape that they have borrowed."""
        self._db.execute(_AS_FRESH.format(rows=rows, gone=gone), self._own, wanted=keys)

    def dropped(self, gone: str, since: int, **tables: pa.Table | None) -> pa.Table:
        """The findings whose identities the query `gone` gives, for `keep_open`."""
        return self._db.arrow(_DROPPED.format(gone=gone), self._own | {"since": since}, **tables)

    def findings_around(self, rows: str, gone: str, fault: str) -> pa.Table:
        """Those that change or go, or share a feature with `rows`, or the value of the expression `fault`."""
        return self._db.arrow(_FINDINGS_AROUND.format(rows=rows, gone=gone, fault=fault), self._own)

    def redefine(self, *, has_history: bool, is_finding: bool) -> None:
        if not has_history:
            self._close("true")
        sql = """UPDATE internal.product_row SET is_finding = $now
                 WHERE product = $product AND is_finding <> $now"""
        self._db.execute(sql, self._own | {"now": is_finding})


def _pairs(identities: Collection[str], row_ids: Collection[int]) -> pa.Table:
    return pa.table({"identity": [*identities], "row_id": [*row_ids]})


def fault_of(values: Iterable[str] | None) -> tuple[str, ...] | None:
    """A row's values of `same_fault`, which name a fault only if none is missing."""
    fault = tuple(values or ())
    return fault if fault and None not in fault else None


def kept_open(db: Database, product: str, fault: str) -> pa.Table:
    """The findings that are not in the check's table, each with the value of the expression `fault`."""
    return db.arrow(_KEPT_OPEN.format(fault=fault), {"product": product})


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
