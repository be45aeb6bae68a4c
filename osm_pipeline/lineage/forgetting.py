"""The statements by which a table's owner takes forgotten mappers' names out of it."""

import pyarrow as pa

from osm_pipeline.lineage.mappers import Names
from osm_pipeline.store.database import Database

# For each type of column: the list of its texts, and its new value.
TEXT = "[{column}]", "coalesce($new[{column}], {column})"
LIST_OF_TEXTS = "{column}", "list_transform({column}, lambda text: coalesce($new[text], text))"
# An entry whose key has the name is dropped, since two such keys could become one.
MAP_OF_TEXTS = (
    "map_keys({column}) || map_values({column})",
    """map_from_entries([struct_pack(key := each.key, value := coalesce($new[each.value], each.value))
                         FOR each IN map_entries({column}) IF $new[each.key] IS NULL])""",
)
_MAPPERS = """
    SELECT mapper FROM internal.element_edit UNION SELECT mapper FROM feature_change_cause
    UNION SELECT mapper FROM internal.osm_changeset
"""


def mappers_in(db: Database) -> list[str]:
    return [mapper for (mapper,) in db.rows(_MAPPERS) if mapper is not None]


def remove_mappers(db: Database, names: Names, table: str, first: str = "NULL") -> int | None:
    """From the column `mapper`. Returns the least value that the column `first` has in their rows."""
    known = (mapper for (mapper,) in db.rows(f"SELECT DISTINCT mapper FROM {table} WHERE mapper NOT NULL"))
    gone, theirs = (
        pa.table({"mapper": pa.array(filter(names.is_forgotten, known), pa.string())}),
        "mapper IN (FROM gone)",
    )
    least: int | None = db.value(f"SELECT min({first}) FROM {table} WHERE {theirs}", gone=gone)
    db.execute(f"UPDATE {table} SET mapper = NULL WHERE {theirs}", gone=gone)
    return least


def remove_mentions(db: Database, names: Names, table: str, **columns: tuple[str, str]) -> None:
    """From these columns of free text, each given with its type."""
    for column, kind in columns.items():
        texts, value = (each.format(column=column) for each in kind)
        found = db.rows(f"SELECT DISTINCT unnest({texts}) FROM {table}")
        if new := {old: text for (old,) in found if old and (text := names.without_mentions(old)) != old}:
            value = value.replace("$new", "map($old, $new)")
            db.execute(
                f"UPDATE {table} SET {column} = {value} WHERE list_has_any({texts}, $old)",
                {"old": [*new], "new": [*new.values()]},
            )
