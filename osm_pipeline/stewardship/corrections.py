"""The tables of where the stored elements differ from upstream's, by a correction or by a quarantine.

The element tables hold what is in force. For each such key, `internal.correction` has upstream's element.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.model.elements import CONTENT, SUBSTANCE, as_elements
from osm_pipeline.stewardship.removal.contents import RedactedContents, State, are_alike
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

LACKED_BY_AN_EXTRACT = "an extract lacked the element"
_UPSTREAM_COLUMNS = [*CONTENT.names, "visible"]
_STANDING = f"""
    SELECT {", ".join(_UPSTREAM_COLUMNS)}, change_set_id AS made_by, is_quarantine, is_stand_in
    FROM internal.correction WHERE ended_by IS NULL ORDER BY key
"""
_KEEP_REPLACED = """
    INSERT INTO internal.replaced_correction BY NAME
    SELECT ? AS replaced_by, if(is_quarantine, NULL, change_set_id) AS made_by, replaced.*
    FROM replaced JOIN internal.correction AS standing ON standing.key = replaced.key AND ended_by IS NULL
"""
_RESHAPE_REPLACED = """
    UPDATE internal.replaced_correction AS old SET x = u.x, y = u.y, refs = u.refs, roles = u.roles
    FROM upstream AS u WHERE old.key = u.key AND old.visible
"""
_LACKED = f"""
    SELECT kept.*, version, last.visible AS was_upstreams
    FROM (FROM internal.correction
          QUALIFY row_number() OVER (PARTITION BY key ORDER BY ended_by DESC NULLS FIRST) = 1) AS last
    JOIN internal.replaced_correction AS kept ON kept.key = last.key AND replaced_by = ended_by
    WHERE ended_because = '{LACKED_BY_AN_EXTRACT}' AND made_by IS NOT NULL ORDER BY kept.key
"""
_ANY_LACKED = f"SELECT count(*) FROM internal.correction WHERE ended_because = '{LACKED_BY_AN_EXTRACT}'"
_REPLACED = """
    SELECT rowid, *, (SELECT min(version) FROM internal.correction AS c
                      WHERE c.key = own.key AND c.change_set_id = made_by) AS version
    FROM internal.replaced_correction AS own WHERE key = ? ORDER BY replaced_by
"""


class Corrections:
    """For one change set. Keys are ascending and unique."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._store = draft, draft.store
        self._keys: Ints | None = None
        self._rows: pa.Table | None = None
        self._before: pa.Table | None = None
        self.changed = arrays.NO_KEYS  # the keys whose rows this change set has added, altered or ended
        self.is_cut = False  # whether its extract lacks a corrected element

    def keys(self) -> Ints:
        if self._keys is None:  # most change sets need no more than these
            self._keys = to_numpy(self._store.arrow(f"SELECT key FROM ({_STANDING})")["key"])
        return self._keys

    def rows(self) -> pa.Table:
        if self._rows is None:
            self._rows = standing(self._store)
        return self._rows

    def rows_before(self) -> pa.Table:
        """The same, as the change set found them."""
        return self.rows() if self._before is None else self._before

    def are_stand_ins(self, keys: Ints) -> Flags:
        if not (covered := arrays.among(keys, self.keys())).any():
            return covered
        return flagged(self.rows(), "is_stand_in", keys)

    def cover(
        self,
        upstream: pa.Table,
        *,
        is_quarantine: bool = False,
        is_stand_in: Flags | bool = False,
        made_by: Ints | None = None,
    ) -> None:
        """Keeps upstream's elements apart, while the tables hold others in their place."""
        if not len(upstream):
            return
        self._changing(to_numpy(upstream["key"]))
        more = {
            "change_set_id": self._draft.id if made_by is None else made_by,
            "is_quarantine": is_quarantine,
            "is_stand_in": is_stand_in,
        }
        columns = {name: np.full(len(upstream), value) for name, value in more.items()}
        self._store.append(
            "internal.correction", arrays.with_columns(upstream.select(_UPSTREAM_COLUMNS), **columns)
        )

    def end(self, keys: Ints, because: str) -> None:
        self._update(keys, "ended_by = ?, ended_because = ?", self._draft.id, because)

    def mark_stand_ins(self, keys: Ints, are: bool) -> None:
        self._update(keys, "is_stand_in = ?", are)

    def renew_upstream(self, upstream: pa.Table) -> None:
        if not len(upstream):
            return
        # Keep the corrected version's number, because only a higher one may end the correction.
        self._store.execute(
            """UPDATE internal.correction AS c
               SET tags = u.tags, x = u.x, y = u.y, refs = u.refs, roles = u.roles
               FROM upstream AS u WHERE c.key = u.key AND c.ended_by IS NULL AND c.version = u.version""",
            upstream=upstream.select(CONTENT.names),
        )
        self._rows = None

    def keep_replaced(self, local: pa.Table) -> None:
        """Call it before their corrections end, so that these contents can come back."""
        if len(local):
            self._store.execute(_KEEP_REPLACED, [self._draft.id], replaced=local.select(["key", *SUBSTANCE]))

    def reshape_replaced(self, upstream: pa.Table) -> None:
        """So that a withdrawal does not bring back a shape that has given way to upstream's."""
        if len(upstream):
            self._store.execute(_RESHAPE_REPLACED, upstream=upstream.select(CONTENT.names))

    def ended_by_an_extract(self) -> pa.Table | None:
        """The local contents, with `made_by`, of the corrections that an extract's lack has ended."""
        return self._store.arrow(_LACKED) if self._store.value(_ANY_LACKED) else None

    def _update(self, keys: Ints, columns: str, *values: object) -> None:
        if len(keys):
            self._changing(keys)
            sql = f"UPDATE internal.correction SET {columns} WHERE ended_by IS NULL AND key IN (FROM chosen)"
            self._store.execute(sql, values, chosen=key_table(keys))

    def _changing(self, keys: Ints) -> None:
        self._before = self.rows_before()
        self.changed = arrays.distinct(self.changed, keys)
        self._keys = self._rows = None


def standing(store: Store) -> pa.Table:
    """Upstream's elements under the overlay, by key, with `made_by`, `is_quarantine` and `is_stand_in`."""
    return store.arrow(_STANDING).combine_chunks()


def flagged(rows: pa.Table, flag: str, keys: Ints) -> Flags:
    """Whether each key has one of an overlay's rows, with this flag set."""
    return arrays.among(keys, to_numpy(rows["key"])[to_numpy(rows[flag])])


def covered_by_corrections(store: Store) -> pa.Table:
    """Upstream's elements that lie under a standing correction, by ascending key."""
    return as_elements(standing(store))


def redact_corrections(db: Database, contents: RedactedContents, upstream: State) -> None:
    """Takes the contents out of what lies under an element's corrections, and of those that were replaced."""
    _mend_replaced_corrections(db, contents, upstream)
    db.execute(
        """UPDATE internal.correction SET tags = NULL, x = NULL, y = NULL, refs = NULL, roles = NULL
           WHERE key = ? AND (list_contains(?, version) AND ended_by NOT NULL OR NOT visible)""",
        [contents.key, [*contents.versions]],
    )


def _mend_replaced_corrections(db: Database, contents: RedactedContents, upstream: State) -> None:
    """A withdrawal puts these back. One that has nothing left of its own gives way to the one before it."""
    key = contents.key
    standing = "SELECT count(*) FROM internal.correction WHERE key = ? AND ended_by IS NULL"
    if contents.unknown and not db.value(standing, [key]):
        db.execute("DELETE FROM internal.replaced_correction WHERE key = ?", [key])
    under: dict[int, State] = {}  # by the correction that replaced it
    for row in db.records(_REPLACED, [key]):
        mended = contents.mended(row, upstream) if contents.is_repeated_in(row) else row
        earlier = under.get(row["made_by"])
        if mended is row and row["version"] not in contents.versions:
            under[row["replaced_by"]] = row
        elif (
            row["version"] in contents.versions
            or are_alike(mended, earlier or upstream)
            or mended is upstream
        ):
            db.execute("DELETE FROM internal.replaced_correction WHERE rowid = ?", [row["rowid"]])
            if earlier:
                under[row["replaced_by"]] = earlier
                db.execute(
                    """UPDATE internal.replaced_correction SET replaced_by = ?
                       WHERE key = ? AND replaced_by = ?""",
                    [row["replaced_by"], key, row["made_by"]],
                )
        else:
            under[row["replaced_by"]] = mended
            columns = CONTENT.names[2:]
            db.execute(
                f"""UPDATE internal.replaced_correction AS own
                    SET {", ".join(f"{name} = mended.{name}" for name in columns)}
                    FROM mended WHERE own.rowid = ?""",
                [row["rowid"]],
                mended=pa.Table.from_pylist([mended], CONTENT),
            )
