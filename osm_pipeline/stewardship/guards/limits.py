"""The guards that limit how much a change set may change. It is written, but not yet committed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.config.guards import Action, ClassGuard
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.features import measures
from osm_pipeline.features.class_views import class_names
from osm_pipeline.features.dependents import Effect
from osm_pipeline.ingest.writer import Change
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import examples, id_of, type_name_sql
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

_BY_CLASS = """
    SELECT class,
           list(feature_key ORDER BY feature_key) FILTER (list_contains(new_classes, class) IS NOT true),
           list(feature_key ORDER BY feature_key)
    FROM (SELECT feature_key, unnest(old_classes) AS class, new_classes
          FROM feature_change WHERE change_set_id = $id AND feature_key NOT IN (FROM unjudged))
    GROUP BY class ORDER BY class
"""
# In all and for each type of element, how many of its features would be deleted, and how many there were.
_BY_TYPE = f"""
    SELECT {type_name_sql("feature_key")} AS kind, count(*) FILTER (action = 'deleted'), count(*)
    FROM (SELECT feature_key, action FROM feature_change
          WHERE change_set_id = $id AND action IN ('modified', 'deleted')
          UNION ALL SELECT feature_key, NULL FROM fact_feature WHERE snapshot_key < $id)
    WHERE feature_key NOT IN (FROM unjudged) GROUP BY ROLLUP (kind) ORDER BY kind NULLS FIRST
"""
_FEWEST_REMOVED = 10  # fewer are no sign of a wrong extract, unless they are all that there is
_CAN_FOLLOW = """
    SELECT count(*) = $id - $known - 1 AND NOT coalesce(bool_or(reconstructed), false)
    FROM change_set WHERE change_set_id > $known AND change_set_id < $id
"""
# Each row is a feature's classes, and whether it adds to their totals or takes from them.
_FOLLOWED = """
    SELECT [class] AS classes, features AS weight FROM internal.class_total
    UNION ALL
    SELECT unnest([new_classes, old_classes]), unnest([1, -1])
    FROM feature_change WHERE change_set_id > $known AND change_set_id < $id
"""
_COUNTED = """
    SELECT classes, 1 AS weight FROM fact_feature WHERE snapshot_key < $id
    UNION ALL
    SELECT old_classes, 1 FROM feature_change WHERE change_set_id = $id
"""
_SUMS = """
    SELECT class, sum(weight)::BIGINT AS features, $id - 1 AS change_set_id
    FROM (SELECT unnest(classes) AS class, weight FROM ({}))
    GROUP BY class
"""


@dataclass(frozen=True)
class Finding:
    guard: str  # its name, for a case
    action: Action
    what: str
    features: Sequence[int]
    is_watch: bool = False

    def __str__(self) -> str:
        return f"{self.what} ({examples(self.features)})"


def large_removals(change: Change) -> Iterator[str]:
    """By type, since a file that is cut off lacks its relations first, and they are few."""
    store = change.store
    most = store.home.settings.guards.max_reload_deleted_percent
    rows = store.rows(
        _BY_TYPE, {"id": change.draft.id}, unjudged=key_table(change.clipper.crossings.by_a_new_outline)
    )
    enough = max(2, min(_FEWEST_REMOVED, rows[0][2]))
    for kind, gone, of in rows:
        what = f"features that are {kind}s" if kind else "features"
        if gone >= enough and 100 * gone > most * of:
            yield f"{gone:,} of {of:,} {what} would be deleted, over {most:g} %"
            return


def limit_findings(change: Change, lost_areas: list[int]) -> Iterator[Finding]:
    store, change_set_id = change.store, change.draft.id
    guards = store.home.settings.guards
    if guards.classes:
        yield from _class_findings(change, guards.classes)
    if guards.area_lost and lost_areas:
        yield Finding("guards.area_lost", guards.action, "administrative areas would be lost", lost_areas)
    if guards.max_move_metres is not None:
        yield from _move_findings(store, change_set_id, change.elements.edits(), guards.max_move_metres)


def _class_findings(change: Change, guards: dict[str, ClassGuard]) -> Iterator[Finding]:
    store, change_set_id, unjudged = (
        change.store,
        change.draft.id,
        key_table(change.clipper.crossings.by_a_new_outline),
    )
    classes = class_names(store)
    if unknown := sorted(guards.keys() - {*classes, "*"}):
        remedy = f'Use "*" or one of: {", ".join(classes)}.'
        key = f"guards.classes.{unknown[0]}"
        raise invalid(store.home.settings_file, key, "the mapping has no such class", remedy)
    totals = _class_totals_before(store, change_set_id)
    for name, deleted, changed in store.rows(_BY_CLASS, {"id": change_set_id}, unjudged=unjudged):
        total = totals.get(name, 0)
        if not (guard := guards.get(name, guards.get("*"))):
            continue
        for verb, keys, most, most_percent in (
            ("be deleted or leave the class", deleted or [], guard.max_deleted, guard.max_deleted_percent),
            ("change", changed, guard.max_changed, guard.max_changed_percent),
        ):
            if most is not None and len(keys) > most:
                limit = f"{most:,}"
            elif most_percent is not None and 100 * len(keys) > most_percent * total:
                limit = f"{most_percent:g} %"
            else:
                continue
            what = f"{len(keys):,} of {total:,} {name} features would {verb}, over {limit}"
            yield Finding(
                f"guards.classes.{name}", guard.action or store.home.settings.guards.action, what, keys
            )


def _move_findings(store: Store, change_set_id: int, edits: pa.Table, most: float) -> Iterator[Finding]:
    moved = edits.filter(to_numpy(edits["effect"]) == Effect.MOVED)
    moved = moved.select(["key", "old_x", "old_y", "x", "y"]).drop_null()
    ends = np.stack([to_numpy(moved[name]) for name in ("old_x", "old_y", "x", "y")], axis=1)
    metres = measures.lengths(ends.reshape(-1, 2) / UNITS_PER_DEGREE, np.arange(len(moved) + 1) * 2)
    rows = store.rows(
        """SELECT feature_key, max(metres) FROM feature_change_cause JOIN far ON cause_id = id
           WHERE change_set_id = ? AND cause_type = 'node' GROUP BY feature_key ORDER BY 2 DESC, 1""",
        [change_set_id],
        far=pa.table({"id": id_of(to_numpy(moved["key"])), "metres": metres}).filter(metres > most),
    )
    if rows:
        what = f"features would move by up to {rows[0][1]:,.0f} m, over {most:g} m"
        yield Finding(
            "guards.max_move_metres", store.home.settings.guards.action, what, [key for key, _ in rows]
        )


def _class_totals_before(db: Database, change_set_id: int) -> dict[str, int]:
    """Call it in the transaction of that change set, once its rows are written."""
    bounds = {"id": change_set_id, "known": db.value("SELECT max(change_set_id) FROM internal.class_total")}
    if db.value(_CAN_FOLLOW, bounds):
        totals = db.arrow(_SUMS.format(_FOLLOWED), bounds)
    else:
        totals = db.arrow(_SUMS.format(_COUNTED), {"id": change_set_id})
    db.execute("DELETE FROM internal.class_total")
    db.append("internal.class_total", totals)
    return dict(zip(totals["class"].to_pylist(), totals["features"].to_pylist(), strict=True))
