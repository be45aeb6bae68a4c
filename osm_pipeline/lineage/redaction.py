"""Removes the contents of an element's redacted versions from the store's history."""

from collections.abc import Collection

import pyarrow as pa

from osm_pipeline.features.row_differences import COMPARED
from osm_pipeline.lineage import old_shapes
from osm_pipeline.lineage.old_shapes import Row
from osm_pipeline.lineage.redacted_contents import (
    BEFORE,
    IN_A_CORRECTION,
    ROW_AS_STATE,
    RedactedContents,
    State,
    are_alike,
)
from osm_pipeline.model.elements import CONTENT, SUBSTANCE
from osm_pipeline.model.keys import NODE, type_of
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.database import Database

_KEPT_COLUMNS = ("osm_type", "osm_id", "osm_version", "class_key", "classes")
_SHAPE = ("geom", "area_m2", "length_m", *BBOX, "point_lon", "point_lat")
_CELLS_A_DEGREE = 10
_CLOSED_ROWS = f"""
    SELECT snapshot_key, {ROW_AS_STATE}, {IN_A_CORRECTION} AS is_corrected,
           (SELECT max(osm_version) FROM feature_change AS own
            WHERE own.feature_key = $key AND change_set_id = snapshot_key) AS version
    FROM internal.superseded WHERE feature_key = $key
"""
_LOCAL_STATES = f"""
    SELECT rowid, version, {BEFORE} FROM internal.element_edit WHERE key = ? AND before_version IS NULL
"""
_REPLACED = """
    SELECT rowid, *, (SELECT min(version) FROM internal.correction AS c
                      WHERE c.key = own.key AND c.change_set_id = made_by) AS version
    FROM internal.replaced_correction AS own WHERE key = ? ORDER BY replaced_by
"""
_FIRST_HELD = """
    SELECT coalesce(min(change_set_id) FILTER (version >= $first AND (version = $first
        OR before_version < $first)), 1)
    FROM internal.element_edit WHERE key = $key
"""


def empty_versions(db: Database, contents: RedactedContents, upstream: State, new: Collection[int]) -> int:
    """Returns the first change set that had one. `new` are the versions that were not emptied before."""
    key, versions = contents.key, [*contents.versions]
    unknown = [each for each in new if each in contents.unknown]

    def first_held(chosen: Collection[int]) -> int:
        return int(db.value(_FIRST_HELD, {"key": key, "first": min(chosen)}))

    def may_repeat(state: State) -> bool:
        """For local content, which is taken to repeat what it cannot be compared with."""
        return contents.is_repeated_in(state) or any(each <= (state["version"] or 0) for each in unknown)

    # A row does not show its way's nodes, so it cannot be compared with them.
    own = {
        (key, row["snapshot_key"])
        for row in db.records(_CLOSED_ROWS, {"key": key})
        if row["version"] in versions
        or (
            row["is_corrected"]
            and (may_repeat(row) or (contents.members and row["version"] >= min(versions)))
        )
    }
    _empty_rows(db, own, [name for name in COMPARED if name not in _KEPT_COLUMNS])
    if type_of(key) == NODE:
        shapes = old_shapes.rows_through(db, contents.places, first_held(versions))
        newest = upstream["version"] if upstream["visible"] else max(versions) + 1
        shapes = shapes.union(
            *(old_shapes.rows_that_used(db, key, each) for each in unknown if each < newest)
        )
        _empty_rows(db, shapes, _SHAPE)
    local = [row["rowid"] for row in db.records(_LOCAL_STATES, [key]) if may_repeat(row)]
    db.execute(
        f"""UPDATE internal.element_edit SET {", ".join(f"before_{name} = NULL" for name in SUBSTANCE)}
            WHERE key = ? AND (list_contains(?, before_version) OR list_contains(?::BIGINT[], rowid))""",
        [key, versions, local],
    )
    _mend_replaced_corrections(db, contents, upstream)
    for text in sorted(contents.texts, key=len, reverse=True):  # a steward may have quoted it
        db.execute("UPDATE change_set SET note = replace(note, $1, '[redacted]') WHERE $1 IN note", [text])
    db.execute(
        """UPDATE internal.correction SET tags = NULL, x = NULL, y = NULL, refs = NULL, roles = NULL
           WHERE key = ? AND (list_contains(?, version) AND ended_by NOT NULL OR NOT visible)""",
        [key, versions],
    )
    # A delete may carry the contents that it removed.
    db.execute(
        """UPDATE internal.element_edit
           SET before_tags = NULL, before_x = NULL, before_y = NULL, before_refs = NULL, before_roles = NULL
           WHERE key = ? AND NOT before_visible""",
        [key],
    )
    return first_held(new or versions)


def _empty_rows(db: Database, rows: Collection[Row], columns: Collection[str]) -> None:
    """Their boxes grow to a coarse grid. Those who read changes by place still find them there."""
    if not rows:
        return
    chosen = pa.table([*zip(*rows, strict=True)], ["feature_key", "snapshot_key"])
    closed = db.arrow(
        "SELECT feature_key, snapshot_key, closed_by FROM internal.superseded "
        "SEMI JOIN chosen USING (feature_key, snapshot_key)",
        chosen=chosen,
    )
    db.execute(
        f"""UPDATE internal.superseded
            SET content = 'redacted', {", ".join(f"{name} = NULL" for name in columns)}
            WHERE content IN ('kept', 'redacted') AND (feature_key, snapshot_key) IN (FROM chosen)""",
        chosen=chosen,
    )
    for side, change_set in ("new", "snapshot_key"), ("old", "closed_by"):
        emptied = [
            *(("row_hash", "measures_hash") if side == "new" else ()),  # they would confirm a guess
            *(("changed_tags", f"{side}_subclasses") if "tags" in columns else ()),
        ]
        values = [f"{side}_bbox = {_coarse(f'{side}_bbox')}", *(f"{name} = NULL" for name in emptied)]
        db.execute(
            f"""UPDATE feature_change SET {", ".join(values)}
                WHERE (feature_key, change_set_id) IN (SELECT feature_key, {change_set} FROM closed)""",
            closed=closed,
        )


def _coarse(box: str) -> str:
    west, south, east, north = (f"round({box}.{side} * {_CELLS_A_DEGREE}, 8)" for side in BBOX)
    cells = [f"floor({west})", f"floor({south})"]
    cells += [f"greatest(ceil({east}), {cells[0]} + 1)", f"greatest(ceil({north}), {cells[1]} + 1)"]
    sides = (f"{side}: {cell} / {_CELLS_A_DEGREE}" for side, cell in zip(BBOX, cells, strict=True))
    return f"if({box} IS NULL, NULL, {{{', '.join(sides)}}})"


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
