"""The tables of the cases, and of the elements whose upstream edits they hold back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.members import all_parts, with_all_parts
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.forgetting import TEXT, remove_mentions
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.tables import ElementTables

HELD = "SELECT key FROM internal.correction WHERE ended_by IS NULL AND is_quarantine"
_GUARDED = f"""
    SELECT key, bool_or(key = feature_key OR key IN ({HELD})) AS is_frozen
    FROM internal.quarantine_element JOIN internal.quarantine_case USING (case_id) GROUP BY key ORDER BY key
"""
_HOLDING_NOTHING = f"""
    SELECT case_id AS key FROM internal.quarantine_element GROUP BY case_id
    HAVING NOT bool_or(key IN ({HELD}))
"""
_JOIN = """
    INSERT INTO internal.quarantine_element
    SELECT case_id, key
    FROM (SELECT DISTINCT case_id FROM internal.quarantine_element WHERE key IN (FROM beside)), joining
    EXCEPT FROM internal.quarantine_element
"""
_REOPEN = """
    UPDATE internal.quarantine_case SET closed_by = NULL, status = 'open' WHERE case_id IN (FROM chosen)
    RETURNING case_id, feature_key
"""


@dataclass(frozen=True)
class _Guarded:
    keys: Ints
    is_frozen: Flags  # the rest are parts, whose tags may change without touching the feature


class Quarantine:
    """For one change set."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._store = draft, draft.store
        self.freed = arrays.NO_KEYS  # what the cases that it has closed were guarding
        self._has_changed = False

    def open(self, tables: ElementTables, suspects: Mapping[int, str]) -> None:
        """Call it before the diff is written. `suspects` has the guard's name for each feature's key."""
        taken = self._store.rows("SELECT feature_key FROM internal.quarantine_case WHERE closed_by IS NULL")
        keys = np.array(sorted(suspects.keys() - {key for (key,) in taken}), np.int64)
        first = self._store.value("SELECT coalesce(max(case_id), 0) + 1 FROM internal.quarantine_case")
        cases = {
            "case_id": first + np.arange(len(keys)),
            "feature_key": keys,
            "guard": pa.array([suspects[key] for key in keys.tolist()], pa.string()),
            "change_set_id": np.full(len(keys), self._draft.id),
            "status": pa.repeat("open", len(keys)),
        }
        self._store.append("internal.quarantine_case", pa.table(cases))
        parts, owners = with_all_parts(tables, keys)
        self._store.append("internal.quarantine_element", pa.table({"case_id": first + owners, "key": parts}))
        self._changed()

    def join(self, beside: Ints, keys: Ints) -> bool:
        """The cases that guard any of `beside` now guard these too. Returns whether that is news."""
        added = self._store.value(_JOIN, beside=key_table(beside), joining=key_table(keys))
        self._changed()
        return bool(added)

    def reopen(self, tables: ElementTables, cases: Ints) -> None:
        """Undoes a steward's decision."""
        store = self._store
        for case_id, feature in store.rows(_REOPEN, chosen=key_table(cases)):
            decided = store.arrow("FROM internal.decided_element WHERE case_id = ?", [case_id])
            keys = arrays.distinct(to_numpy(decided["key"]), all_parts(tables, np.array([feature])))
            store.append(
                "internal.quarantine_element", pa.table({"case_id": [case_id] * len(keys), "key": keys})
            )
        store.execute(
            "DELETE FROM internal.decided_element WHERE case_id IN (FROM ids)", ids=key_table(cases)
        )
        self._changed()

    def guards_all_of(self, tables: ElementTables, features: Ints) -> Flags:
        """Whether each feature is held in its last good state, with all its parts."""
        whole = self.guards(features)
        parts, owners = with_all_parts(tables, features[whole])
        whole[np.flatnonzero(whole)[owners[~self.guards(parts)]]] = False
        return whole

    def guards(self, keys: Ints) -> Flags:
        return arrays.among(keys, self._guarded.keys)

    def holds(self, keys: Ints) -> Flags:
        """Whether an edit of each is being held back."""
        if not (guarded := self.guards(keys)).any():
            return guarded
        return arrays.among(keys, arrays.distinct(to_numpy(self._store.arrow(HELD)["key"])))

    def freezes(self, keys: Ints) -> Flags:
        """Whether even a change of tags is held back."""
        guarded = self._guarded
        return arrays.among(keys, guarded.keys[guarded.is_frozen])

    def close_if_empty(self, status: str, changed: Ints) -> bool:
        """Closes the cases that hold no edit back any more, after a change of these corrections."""
        if not (self._has_changed or self.guards(changed).any()):
            return False
        self.close(empty := to_numpy(self._store.arrow(_HOLDING_NOTHING)["key"]), status)
        return bool(len(empty))

    def close(self, case_ids: Ints, status: str) -> None:
        if len(case_ids):
            store, chosen = self._store, key_table(case_ids)
            guarded = store.arrow("FROM internal.quarantine_element WHERE case_id IN (FROM ids)", ids=chosen)
            self.freed = arrays.distinct(self.freed, to_numpy(guarded["key"]))
            if status in ("rejected", "corrected"):
                store.append("internal.decided_element", guarded)
            store.execute("DELETE FROM internal.quarantine_element WHERE case_id IN (FROM ids)", ids=chosen)
            store.execute(
                "UPDATE internal.quarantine_case SET closed_by = ?, status = ? WHERE case_id IN (FROM ids)",
                [self._draft.id, status],
                ids=chosen,
            )
            # A suspect that had nothing to hold back is no case.
            store.execute("DELETE FROM internal.quarantine_case WHERE closed_by = change_set_id")
        self._changed()

    def _changed(self) -> None:
        self._has_changed = True
        vars(self).pop("_guarded", None)

    @cached_property
    def _guarded(self) -> _Guarded:
        if not self._store.value("SELECT count(*) FROM internal.quarantine_element"):  # it is much quicker
            return _Guarded(arrays.NO_KEYS, np.zeros(0, bool))
        rows = self._store.arrow(_GUARDED)
        return _Guarded(to_numpy(rows["key"]), to_numpy(rows["is_frozen"]))


def forget_names(db: Database, names: Names) -> None:
    remove_mentions(db, names, "internal.quarantine_case", guard=TEXT)
