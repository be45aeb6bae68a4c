"""The table `element_edit`: every version in a diff, each with the state that it replaced."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.forgetting import remove_mappers
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.model.elements import SUBSTANCE, as_elements
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store
from osm_pipeline.store.schema import set_metadata

_ACTIONS = pa.array(["created", "modified", "deleted"])
_BEFORE_DELETION = f"""
    SELECT key, coalesce(before_version, 0) AS version,
           {", ".join(f"before_{each} AS {each}" for each in SUBSTANCE)}
    FROM internal.element_edit WHERE is_applied AND key IN (FROM wanted)
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY change_set_id DESC, rowid DESC) = 1
        AND action = 'deleted' AND before_visible AND change_set_id >= ?
"""


@dataclass(frozen=True)
class Versions:
    """A diff's rows by ascending key, and for each element from its oldest version to its newest."""

    rows: pa.Table
    before: pa.Table  # the version before it in the file, or else the store's
    is_applied: Flags

    @classmethod
    def of(cls, ordered: pa.Table, stored: pa.Table, known_version: Ints, is_news: Flags) -> "Versions":
        """The last three have an entry for each element. `is_news` says that its newest version counts."""
        if len(ordered) == len(stored):
            return cls(ordered, stored, is_news)
        keys, version, visible = (to_numpy(ordered[name]) for name in ("key", "version", "visible"))
        starts = arrays.starts_of_runs(keys)
        element, is_newest = np.cumsum(starts) - 1, np.roll(starts, -1)
        is_repeated = (version == np.roll(version, -1)) & (visible == np.roll(visible, -1))
        is_applied = is_news[element] & (is_newest | (version > known_version[element]) & ~is_repeated)
        applied, places = np.flatnonzero(is_applied), len(ordered) + element
        follows = ~arrays.starts_of_runs(keys[applied])
        places[applied[follows]] = np.roll(applied, 1)[follows]
        return cls(ordered, pa.concat_tables([ordered, stored]).take(places), is_applied)

    def record(self, draft: Draft, *, with_ignored: bool) -> None:
        rows, version = self.rows, to_numpy(self.rows["version"])
        is_created = (version == 1) | (version == 0) & ~to_numpy(self.before["visible"])
        columns = {
            "change_set_id": np.full(len(rows), draft.id),
            "action": _ACTIONS.take(np.where(to_numpy(rows["visible"]), ~is_created, 2)),
            "osm_changeset": rows["changeset"],
            "is_applied": self.is_applied,
            **{name: rows[name] for name in ("key", "version", "mapper", "edited_at")},
        }
        if draft.store.home.settings.history.granularity == "feature":
            before = self.before.select(["version", *SUBSTANCE])
            if not self.is_applied.all():
                before = before.take(pa.array(np.arange(len(rows)), mask=~self.is_applied))
            columns |= {f"before_{name}": before[name] for name in before.column_names}
        table = pa.table(columns)
        draft.store.append("internal.element_edit", table if with_ignored else table.filter(self.is_applied))


def states_before_deletion(store: Store, keys: Ints, since: int) -> pa.Table:
    """Of those elements that upstream has deleted since that change set, where the history has them."""
    return as_elements(store.arrow(_BEFORE_DELETION, [since], wanted=key_table(keys)))


def has_edits_through(db: Database, change_set_id: int | None) -> bool:
    return bool(
        db.value("SELECT count(*) FROM internal.element_edit WHERE change_set_id <= ?", [change_set_id])
    )


def prune_edits(db: Database, horizon: int) -> None:
    db.execute("DELETE FROM internal.element_edit WHERE change_set_id <= ?", [horizon])
    set_metadata(db, edits_from=max(horizon + 1, db.value("SELECT edits_from FROM internal.store")))


def redact_edits(db: Database, key: int, versions: Collection[int], rows: Collection[int]) -> None:
    """Empties the earlier states that are these versions, and those in the rows with these ids."""
    db.execute(
        f"""UPDATE internal.element_edit SET {", ".join(f"before_{name} = NULL" for name in SUBSTANCE)}
            WHERE key = ? AND (list_contains(?, before_version) OR list_contains(?::BIGINT[], rowid))""",
        [key, [*versions], [*rows]],
    )
    # A delete may carry the contents that it removed.
    db.execute(
        """UPDATE internal.element_edit
           SET before_tags = NULL, before_x = NULL, before_y = NULL, before_refs = NULL, before_roles = NULL
           WHERE key = ? AND NOT before_visible""",
        [key],
    )


def forget_names(db: Database, names: Names) -> int | None:
    """Returns the first change set that had one."""
    return remove_mappers(db, names, "internal.element_edit", "change_set_id")
