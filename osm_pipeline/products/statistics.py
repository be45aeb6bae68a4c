"""`area_stats` and `area_ranking`: two queries, run like a user's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.model.edges import AREAS, FEATURES, PROBLEMS, Edge, Reads
from osm_pipeline.products.base import Built, Column, Product
from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.products.sql import SqlProduct

if TYPE_CHECKING:
    from osm_pipeline.lineage.changes import Changes
    from osm_pipeline.store.live import Store

STATS, RANKING = "area_stats", "area_ranking"
EXCEPTIONS = "internal.area_exception"

SUMMED = "admin_level IS NULL AND class_key <> 'boundary'"

# Decimals, because a sum of doubles varies with the order of the rows.
_STATS = f"""
    SELECT area_key, class_key, count(*) AS features,
           coalesce(sum(length_m::DECIMAL(18, 3)) FILTER (summed), 0)::DOUBLE AS length_m,
           coalesce(sum(area_m2::DECIMAL(18, 3)) FILTER (summed), 0)::DOUBLE AS area_m2
    FROM (SELECT area_key, class_key, length_m, area_m2,
                 {SUMMED} AS summed
          FROM fact_feature)
    GROUP BY area_key, class_key
"""

# The same sums for the groups that changed since change set $first: what they were, less the rows that have
# been closed, plus the new ones. It is `exact` if no old row's content is lost, and no sum has lost digits.
_ADJUSTED_STATS = f"""
    WITH version AS (
        SELECT 1 AS sign, area_key, class_key, length_m, area_m2, admin_level, true AS kept
        FROM fact_feature WHERE snapshot_key >= $first
        UNION ALL
        SELECT -1, area_key, class_key, length_m, area_m2, admin_level, content = 'kept'
        FROM internal.superseded WHERE closed_by >= $first AND snapshot_key < $first),
    term AS (
        SELECT area_key, class_key, sign AS features, kept AS exact,
               if(summed, sign * length_m::DECIMAL(18, 3), 0) AS length_m,
               if(summed, sign * area_m2::DECIMAL(18, 3), 0) AS area_m2
        FROM (SELECT *, {SUMMED} AS summed FROM version)
        UNION ALL
        SELECT area_key, class_key, features, greatest(length_m, area_m2) < 1e12,
               length_m::DECIMAL(24, 3), area_m2::DECIMAL(24, 3)
        FROM area_stats AS own
        WHERE EXISTS (FROM version WHERE version.area_key IS NOT DISTINCT FROM own.area_key
                                     AND version.class_key = own.class_key))
    SELECT area_key, class_key, sum(features)::BIGINT AS features, bool_and(exact) AS exact,
           coalesce(sum(length_m), 0)::DOUBLE AS length_m, coalesce(sum(area_m2), 0)::DOUBLE AS area_m2
    FROM term GROUP BY area_key, class_key
"""

# It is given `area` and `within`; see `Hierarchy`.
_RANKING = f"""
    WITH term AS (
        SELECT outer_key AS area_key, class_key, features,
               length_m::DECIMAL(24, 3) AS length_m, area_m2::DECIMAL(24, 3) AS area_m2
        FROM area_stats LEFT JOIN within ON inner_key = area_key
        UNION ALL
        SELECT area_key, class_key, sum(sign),
               sum((sign * length_m)::DECIMAL(18, 3)), sum((sign * area_m2)::DECIMAL(18, 3))
        FROM {EXCEPTIONS} GROUP BY area_key, class_key),
    rolled_up AS (
        SELECT area_key, class_key, sum(features)::BIGINT AS features,
               sum(length_m)::DOUBLE AS length_m, sum(area_m2)::DOUBLE AS area_m2
        FROM term GROUP BY area_key, class_key HAVING sum(term.features) > 0),
    overall AS (SELECT class_key, sum(features) AS total FROM area_stats GROUP BY class_key),
    broken AS (
        SELECT feature_key AS area_key, min(name) AS name, min(admin_level) AS admin_level
        FROM feature_problem WHERE admin_level IS NOT NULL GROUP BY feature_key)
    SELECT area_key, class_key, name, admin_level, parent_key, coalesce(features, 0) AS features,
           coalesce(length_m, 0) AS length_m, coalesce(area_m2, 0) AS area_m2, features / total AS share,
           if(area_key IS NULL OR class_key IS NULL, NULL,
              rank() OVER (PARTITION BY admin_level, class_key ORDER BY features DESC)) AS rank,
           false AS boundary_broken
    FROM rolled_up FULL JOIN area USING (area_key) LEFT JOIN overall USING (class_key)
    UNION ALL BY NAME
    SELECT *, true AS boundary_broken FROM broken ANTI JOIN area USING (area_key)
"""

_GROUP = (
    Column("area_key", "BIGINT", "The administrative area; NULL for features in none"),
    Column("class_key", "VARCHAR", "The features' class"),
)
_MEASURES = (
    Column("features", "BIGINT", "How many features"),
    Column("length_m", "DOUBLE", "The lines' length in metres, boundaries left out"),
    Column("area_m2", "DOUBLE", "The polygons' area in square metres, boundaries left out"),
)
_RANKING_COLUMNS = (
    *_GROUP,
    Column("name", "VARCHAR", "The area's name"),
    Column("admin_level", "INTEGER", "The area's level"),
    Column("parent_key", "BIGINT", "The area that it lies in"),
    *_MEASURES,
    Column("share", "DOUBLE", "Its part, from 0 to 1, of all the features of the class"),
    Column("rank", "BIGINT", "By features of the class, among areas of the same level; 1 has most"),
    Column("boundary_broken", "BOOLEAN", "The boundary cannot be built, so the area has no totals"),
)


class Statistics(SqlProduct):
    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        settings, reads = home.settings.statistics, Reads(columns=("length_m", "area_m2", "admin_level"))
        yield _AreaStats(
            STATS,
            "Count, length and area by administrative area and class. A feature counts wholly in one area.",
            (Edge(FEATURES, STATS, "keyed", keys=("area_key", "class_key"), reads=reads),),
            (*_GROUP, *_MEASURES),
            settings.enabled,
            sql=_STATS,
        )
        yield _Ranking(
            RANKING,
            "The totals of all the features whose point an area covers, with its share and rank.",
            (
                Edge(STATS, RANKING, "global"),
                Edge(AREAS, RANKING, "global", reads=Reads(columns=("area_key", "name", "admin_level"))),
                Edge(PROBLEMS, RANKING, "global"),
                # A feature may cross a county's border, and yet stay in its town.
                Edge(FEATURES, RANKING, "global", reads=Reads(columns=("geom",))),
            ),
            _RANKING_COLUMNS,
            settings.enabled and settings.ranking,
            sql=_RANKING,
        )


@dataclass(frozen=True, kw_only=True)
class _Ranking(SqlProduct):
    """It sums `area_stats` through the areas' parents, and keeps a table of the exceptions to that."""

    changes: Changes | None = None  # since the last ranking, if that can be built upon

    @contextmanager
    def build(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        with SqlProduct.build(
            replace(self, changes=step.changes), store, step, fingerprint, progress
        ) as built:
            yield built

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        from osm_pipeline.products import area_exceptions

        if not (hierarchy := self.changes and area_exceptions.update(store, self.changes)):
            hierarchy = area_exceptions.whole_hierarchy(store)
            if not temporary:
                area_exceptions.rebuild(store, hierarchy)
        create = f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {table} AS {self.sql}"
        store.execute(create, **hierarchy._asdict())

    def compare(self, store: Store, progress: Progress) -> tuple[int, str]:
        from osm_pipeline.products import area_exceptions

        if count := area_exceptions.count_differences(store):
            return count, f"features that count in other areas than after a rebuild: {count:,}"
        return super().compare(store, progress)


class _AreaStats(SqlProduct):
    """A group may hold most of the store, so a change adjusts its sums instead of adding them up again."""

    @contextmanager
    def refresh(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        rows = None
        if step.scope == "partial" and not step.redo:
            rows = store.arrow(_ADJUSTED_STATS, {"first": step.first_change_set_id})
        if rows is None or not all(rows["exact"].to_pylist()):
            with super().refresh(store, step, fingerprint, progress) as built:
                yield built
            return
        groups = Groups(rows.select(["area_key", "class_key"]))
        with store.transaction():
            self.delete(store, groups.values)
            store.write(
                "INSERT INTO area_stats BY NAME SELECT * EXCLUDE (exact) FROM sums WHERE features > 0",
                sums=rows,
            )
            yield Built(replace(step, selections=(groups,)))
