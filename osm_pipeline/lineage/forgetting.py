"""Removes forgotten mappers' names from the store's tables."""

import pyarrow as pa

from osm_pipeline.lineage.mappers import FORGOTTEN, Names
from osm_pipeline.store.database import Database

_WITH_MAPPERS = ("internal.element_edit", "feature_change_cause", "internal.osm_changeset")
_ONE = "[{column}]", "coalesce($new[{column}], {column})"
_LIST = "{column}", "list_transform({column}, lambda text: coalesce($new[text], text))"
# An entry whose key has the name is dropped, since two such keys could become one.
_MAP = (
    "map_keys({column}) || map_values({column})",
    """map_from_entries([struct_pack(key := each.key, value := coalesce($new[each.value], each.value))
                         FOR each IN map_entries({column}) IF $new[each.key] IS NULL])""",
)
# Where a name may stand in free text: the table, the column, the list of its texts, and its new value.
_TEXTS = (
    ("change_set", "note", *_ONE),
    ("change_set", "guard_findings", *_LIST),
    ("internal.quarantine_case", "guard", *_ONE),
    ("internal.osm_changeset", "editor", *_ONE),
    ("internal.osm_changeset", "comment", *_ONE),
    ("internal.osm_changeset", "hashtags", *_LIST),
    ("internal.osm_changeset", "tags", *_MAP),
)
# A hashtag may be only a part of the name, or another spelling of it.
_HASHTAGS_LEFT = f"""
    UPDATE internal.osm_changeset
    SET hashtags = [each FOR each IN hashtags
                    IF contains(lower(concat(comment, ' ', tags['hashtags'])), each[2:])
                       AND '{FORGOTTEN}' NOT IN each]
    WHERE '{FORGOTTEN}' IN concat(comment, tags['hashtags'])
"""


def mappers_in(db: Database) -> list[str]:
    sql = " UNION ".join(f"SELECT mapper FROM {table} WHERE mapper NOT NULL" for table in _WITH_MAPPERS)
    return [mapper for (mapper,) in db.rows(sql)]


def remove_names(db: Database, names: Names) -> int:
    """Returns the first change set that had one of them."""
    gone = pa.table({"mapper": pa.array(filter(names.is_forgotten, mappers_in(db)), pa.string())})
    theirs = "WHERE mapper IN (FROM gone)"
    firsts = [
        db.value(f"SELECT min(change_set_id) FROM {table} {theirs}", gone=gone) for table in _WITH_MAPPERS[:2]
    ]
    for table in _WITH_MAPPERS:
        db.execute(f"UPDATE {table} SET mapper = NULL {theirs}", gone=gone)
    for table, column, texts, value in _TEXTS:
        texts, value = texts.format(column=column), value.format(column=column)
        found = db.rows(f"SELECT DISTINCT unnest({texts}) FROM {table}")
        if new := {old: text for (old,) in found if old and (text := names.without_mentions(old)) != old}:
            value = value.replace("$new", "map($old, $new)")
            db.execute(
                f"UPDATE {table} SET {column} = {value} WHERE list_has_any({texts}, $old)",
                {"old": [*new], "new": [*new.values()]},
            )
    db.execute(_HASHTAGS_LEFT)
    return min(filter(None, firsts), default=1)
