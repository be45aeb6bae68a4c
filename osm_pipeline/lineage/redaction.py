"""Removes the contents of versions, or a mapper's name, from the store's tables.

Each function returns the first change set that had what it removed.
"""

import re
from collections.abc import Collection

from osm_pipeline.errors import BadInput
from osm_pipeline.features.row_differences import COMPARED
from osm_pipeline.lineage.mappers import never_keep, spellings_of
from osm_pipeline.model.elements import SUBSTANCE
from osm_pipeline.store.writer import Store

FORGOTTEN = "[forgotten]"
_KEPT_COLUMNS = ("osm_type", "osm_id", "osm_version", "class_key", "classes")
# A correction may repeat the contents of an earlier version, so the closed rows of later ones go too.
_ROWS = """
    CREATE TEMP TABLE redacted AS
    SELECT snapshot_key, closed_by FROM internal.superseded
    WHERE feature_key = $key AND (
        snapshot_key IN (SELECT change_set_id FROM feature_change
                         WHERE feature_key = $key AND list_contains($versions, osm_version))
        OR EXISTS (FROM internal.correction AS c
                   WHERE c.key = $key AND NOT is_quarantine AND c.version >= list_min($versions)
                     AND snapshot_key >= c.change_set_id AND snapshot_key < coalesce(ended_by, closed_by)))
"""
_NO_ROW = ", ".join(f"{name} = NULL" for name in COMPARED if name not in _KEPT_COLUMNS)
_EMPTYING = (
    "DELETE FROM internal.replaced_correction WHERE key = $key",
    "DELETE FROM internal.refreshed_groups",  # a product's keys may be names or the values of tags
    f"""UPDATE internal.superseded
        SET content = 'redacted', {_NO_ROW}
        WHERE feature_key = $key AND content = 'kept'
            AND snapshot_key IN (SELECT snapshot_key FROM redacted)""",
    """UPDATE feature_change SET changed_tags = NULL, new_subclasses = NULL
       WHERE feature_key = $key AND change_set_id IN (SELECT snapshot_key FROM redacted)""",
    """UPDATE feature_change SET changed_tags = NULL, old_subclasses = NULL
       WHERE feature_key = $key AND change_set_id IN (SELECT closed_by FROM redacted)""",
    f"""UPDATE internal.element_edit SET {", ".join(f"before_{name} = NULL" for name in SUBSTANCE)}
        WHERE key = $key AND coalesce(list_contains($versions, before_version),
            version >= list_min($versions))""",
    """UPDATE internal.correction SET tags = NULL, x = NULL, y = NULL, refs = NULL, roles = NULL
       WHERE key = $key AND list_contains($versions, version) AND (ended_by IS NOT NULL OR NOT visible)""",
)
_FIRST_HELD = """
    SELECT coalesce(min(change_set_id) FILTER (version >= $first AND (version = $first
        OR before_version < $first)), 1)
    FROM internal.element_edit WHERE key = $key
"""
_WITH_MAPPERS = ("internal.element_edit", "feature_change_cause", "internal.osm_changeset")
# Where a name may stand in free text: the table, the column, its new value around `{}`, and the text there.
_TEXTS = (
    ("change_set", "note", "{}", "note"),
    ("change_set", "guard_findings", "list_transform(guard_findings, lambda text: {})", "text"),
    ("internal.quarantine_case", "guard", "{}", "guard"),
    ("internal.osm_changeset", "editor", "{}", "editor"),
    ("internal.osm_changeset", "comment", "{}", "comment"),
    ("internal.osm_changeset", "hashtags", "list_transform(hashtags, lambda text: {})", "text"),
    (
        "internal.osm_changeset",
        "tags",
        "map(map_keys(tags), list_transform(map_values(tags), lambda text: {}))",
        "text",
    ),
)


def empty_versions(store: Store, key: int, versions: Collection[int]) -> int:
    given = {"key": key, "versions": [*versions]}
    for sql in (_ROWS, *_EMPTYING, "DROP TABLE redacted"):
        store.execute(sql, {name: value for name, value in given.items() if f"${name}" in sql})
    return int(store.value(_FIRST_HELD, {"key": key, "first": min(versions)}))


def remove_name(store: Store, mapper: str) -> int:
    names = {"names": spellings_of(store.home, mapper)}
    theirs = "WHERE list_contains($names, mapper)"
    firsts = [
        store.value(f"SELECT min(change_set_id) FROM {table} {theirs}", names) for table in _WITH_MAPPERS[:2]
    ]
    found = sum(store.value(f"UPDATE {table} SET mapper = NULL {theirs}", names) for table in _WITH_MAPPERS)
    if never_keep(store, mapper) and not found:
        raise BadInput(
            f"The store has no mapper {mapper!r}.", "`osm-pipeline changes --by mapper` lists the names."
        )
    pattern = {"pattern": rf"(^|[^\pL\pN])(?:{'|'.join(map(_literally, names['names']))})($|[^\pL\pN])"}
    for table, column, each, text in _TEXTS:
        # Twice, since two names with one character between them share it.
        once = rf"regexp_replace({{}}, $pattern, '\1{FORGOTTEN}\2', 'g')"
        rewritten = each.format(once.format(once.format(text)))
        store.execute(f"UPDATE {table} SET {column} = {rewritten} WHERE {column} <> {rewritten}", pattern)
    return min(filter(None, firsts), default=1)


def _literally(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: rf"\x{ord(found[0]):02x}", text)
