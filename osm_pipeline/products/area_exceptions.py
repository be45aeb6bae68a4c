"""The features that do not lie in just their own area and its ancestors, as where areas do not nest.

A row with the sign 1 names a further area that covers the feature's point, and one with -1 an ancestor that
does not. A NULL area stands for "in no area". `area_ranking` keeps the table, and corrects its sums with it.
So does the view `covering_area`, which therefore needs no row for most features.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.areas import Areas
from osm_pipeline.lineage.changes import Changes
from osm_pipeline.model.edges import AREAS, Edge, Reads
from osm_pipeline.products.border_split import where_borders_moved
from osm_pipeline.products.statistics import EXCEPTIONS, SUMMED
from osm_pipeline.region.outside_areas import OutsideAreas
from osm_pipeline.store.arrow_views import among_keys, key_table
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_ROWS_AT_ONCE = 65_536
_COLUMNS = f"""
    feature_key, area_key, class_key, admin_level, point_lon, point_lat,
    if({SUMMED}, length_m, 0) AS length_m, if({SUMMED}, area_m2, 0) AS area_m2
"""
# In a regional store, `cover` also has the areas outside the region, which count as none.
_EXCEPTIONS = """
    WITH known AS (FROM cover WHERE area_key IN (SELECT inner_key FROM within)),
    term AS (
        SELECT feature_key, known.area_key, 1 AS sign FROM features LEFT JOIN known USING (feature_key)
        UNION ALL
        SELECT feature_key, outer_key, -1 FROM features LEFT JOIN within ON inner_key = area_key)
    SELECT feature_key, net.area_key, sign, class_key, length_m, area_m2
    FROM (SELECT feature_key, area_key, sum(sign)::TINYINT AS sign FROM term GROUP BY ALL) AS net
    JOIN features USING (feature_key) WHERE sign <> 0
"""
_AREAS = "SELECT area_key, parent_key, name, admin_level FROM dim_area"
# The same without a scan of all features: the areas of the last ranking, and those written since.
_AREAS_SINCE = """
    SELECT DISTINCT area_key, parent_key, name, admin_level, false AS is_new FROM area_ranking
    WHERE admin_level IS NOT NULL AND NOT boundary_broken
    UNION ALL
    SELECT feature_key, area_key, name, admin_level, true FROM fact_feature
    WHERE snapshot_key >= ? AND admin_level IS NOT NULL
"""
# In a regional store, a parent may be no area of the table.
_WITHIN = """
    WITH RECURSIVE known AS MATERIALIZED (SELECT area_key, parent_key FROM area),
    within (inner_key, outer_key) AS (
        SELECT area_key, area_key FROM known
        UNION
        SELECT inner_key, parent_key FROM within JOIN known ON area_key = outer_key
        WHERE parent_key IN (SELECT area_key FROM known))
    FROM within
"""
_READS_AREAS = Edge(AREAS, EXCEPTIONS, "local", reads=Reads(columns=("area_key",)))
_READS_LINKS = replace(_READS_AREAS, rule="global")  # so a moved border alone does not count


class Hierarchy(NamedTuple):
    area: pa.Table  # each with its parent
    within: pa.Table  # each area with itself and with its ancestors


def whole_hierarchy(store: Store) -> Hierarchy:
    return _hierarchy(store, store.arrow(_AREAS))


def rebuild(store: Store, hierarchy: Hierarchy, table: str = EXCEPTIONS) -> None:
    end = store.value("SELECT coalesce(max(rowid), 0) + 1 FROM fact_feature")
    sql = f"SELECT {_COLUMNS} FROM fact_feature WHERE rowid >= {{}} AND rowid < {{}}"
    # A load stores neighbours together, so a range of rows meets few areas.
    batches = (store.arrow(sql.format(row, row + _ROWS_AT_ONCE)) for row in range(0, end, _ROWS_AT_ONCE))
    store.execute(f"DELETE FROM {table}")
    _insert(store, FeatureRows.of(store), hierarchy.within, batches, table)


def update(store: Store, changes: Changes) -> Hierarchy | None:
    """Takes in these changes. `area_ranking` must still be as it was before them.

    It does nothing if that lacks an area with features, as it does if someone has deleted rows of it.
    """
    sides, listed = changes.sides, store.arrow(_AREAS_SINCE, [changes.first])
    assert sides is not None
    keys, area_keys = arrays.distinct(to_numpy(sides["feature_key"])), to_numpy(listed["area_key"])
    areas = listed.filter(to_numpy(listed["is_new"]) | ~arrays.among(area_keys, keys)).drop_columns("is_new")
    counted = to_numpy(store.arrow("SELECT DISTINCT area_key FROM area_stats WHERE area_key NOT NULL")[0])
    if not arrays.among(
        counted, arrays.distinct(to_numpy(areas["area_key"]), store.shared(OutsideAreas).keys)
    ).all():
        return None
    stored, hierarchy = FeatureRows.of(store), _hierarchy(store, areas)
    within, area_keys = hierarchy.within, arrays.distinct(area_keys)
    if arrays.among(keys, area_keys).any():
        sides, relinked = changes.read_by(_READS_AREAS), changes.read_by(_READS_LINKS)["feature_key"]
        sides = sides.filter(arrays.among(to_numpy(sides["feature_key"]), area_keys))
        keys = arrays.distinct(
            keys, _reached(store, stored, sides, arrays.distinct(to_numpy(relinked)), within)
        )
    wanted, tables = among_keys("feature_key", keys)
    store.execute(f"DELETE FROM {EXCEPTIONS} WHERE {wanted}", **tables)
    chunks = np.split(keys, range(_ROWS_AT_ONCE, len(keys), _ROWS_AT_ONCE))
    _insert(store, stored, within, (stored.read_keys(_COLUMNS, each) for each in chunks), EXCEPTIONS)
    return hierarchy


def count_differences(store: Store) -> int:
    """The features whose rows differ from a rebuild's."""
    with store.transaction(commit=False):
        store.execute(f"CREATE TEMP TABLE _rebuilt AS FROM {EXCEPTIONS} LIMIT 0")
        rebuild(store, whole_hierarchy(store), "_rebuilt")
        count: int = store.value(
            f"""SELECT count(DISTINCT feature_key)
                FROM ((FROM {EXCEPTIONS} EXCEPT ALL FROM _rebuilt)
                      UNION ALL (FROM _rebuilt EXCEPT ALL FROM {EXCEPTIONS}))"""
        )
    return count


def _reached(store: Store, stored: FeatureRows, sides: pa.Table, relinked: Ints, within: pa.Table) -> Ints:
    """The features for which these changes of areas bear on what covers them, or on their ancestors.

    A border that has only moved reaches those along it. An area that came, went, or got another level or
    parent also reaches all that had it as an ancestor, or have it now.
    """
    is_relinked = arrays.among(to_numpy(sides["feature_key"]), relinked)
    whole, moved = sides.filter(is_relinked), where_borders_moved(sides.filter(~is_relinked))
    if not len(whole):
        return to_numpy(stored.within(boxes_of(moved))["feature_key"]) if len(moved) else arrays.NO_KEYS
    inner = to_numpy(within["inner_key"])[arrays.among(to_numpy(within["outer_key"]), relinked)]
    below = stored.read_keys(f"feature_key, {', '.join(BBOX)}", arrays.distinct(inner))
    near = stored.within(np.concatenate([boxes_of(each) for each in (whole, moved, below)]))
    # A feature that had an ancestor lay inside it, or has a row that says otherwise.
    listed = store.arrow(
        f"SELECT feature_key FROM {EXCEPTIONS} WHERE area_key IN (FROM relinked)",
        relinked=key_table(to_numpy(whole["feature_key"])),
    )
    return arrays.distinct(to_numpy(near["feature_key"]), to_numpy(listed["feature_key"]))


def _hierarchy(store: Store, areas: pa.Table) -> Hierarchy:
    return Hierarchy(areas, store.arrow(_WITHIN, area=areas))


def _insert(
    store: Store, stored: FeatureRows, within: pa.Table, batches: Iterable[pa.Table], table: str
) -> None:
    outside, areas = store.shared(OutsideAreas), Areas()
    for features in filter(len, batches):
        areas = Areas() if areas.is_large else areas
        cover = areas.read_from(stored, outside).all_covering(features)
        if len(features := features.filter(~_are_usual(features, cover, within))):
            store.append(table, store.arrow(_EXCEPTIONS, features=features, cover=cover, within=within))


def _are_usual(features: pa.Table, cover: pa.Table, within: pa.Table) -> Flags:
    """Those that just their own area and its ancestors cover, which is nearly all."""
    areas, keys = arrays.distinct(to_numpy(within["inner_key"])), to_numpy(features["feature_key"])
    inner, outer = (np.searchsorted(areas, to_numpy(within[side])) for side in ("inner_key", "outer_key"))
    has_area, own = arrays.look_up(to_numpy(features["area_key"]), areas)
    is_known, covering = arrays.look_up(to_numpy(cover["area_key"]), areas)
    rows = (order := np.argsort(keys))[np.searchsorted(keys[order], to_numpy(cover["feature_key"]))]
    is_ancestor = is_known & arrays.among(
        own[rows] * len(areas) + covering, np.sort(inner * len(areas) + outer)
    )
    # An area that is no ancestor spoils the count.
    found = np.bincount(rows, np.where(is_ancestor, 1, -len(areas) - 1), len(keys))
    are_usual: Flags = has_area & (found == np.bincount(inner, minlength=len(areas) + 1)[own])
    return are_usual
