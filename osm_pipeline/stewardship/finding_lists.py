"""Counts and shapes of findings, and those that belong to a feature, a change set or an author."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from osm_pipeline.lineage.listings import BY_AUTHOR
from osm_pipeline.stewardship.findings import STATUSES, Finding, findings_where
from osm_pipeline.store.database import Database

_CAUSED_OR_MENDED = "finding_id IN (SELECT row_id FROM product_history_cause WHERE {})"
# A finding that was there when its check first ran belongs to no change set.
SUBJECTS = {
    "feature": f"feature_key = $wanted OR {_CAUSED_OR_MENDED.format('feature_key = $wanted AND rank = 1')}",
    "change_set": """$wanted BETWEEN found_from AND found_in OR $wanted BETWEEN mended_from AND mended_in
                     OR dismissed_in = $wanted""",
    **{kind: _CAUSED_OR_MENDED.format(condition) for kind, condition in BY_AUTHOR.items()},
}
_SHAPES = """
    SELECT finding_id, kind, status, lon, lat, ST_AsWKB(geom) AS wkb FROM quality_row WHERE {condition}
    ORDER BY found_in DESC, finding_id {window}
"""
_AREAS = "SELECT name FROM dim_area WHERE name NOT NULL GROUP BY name ORDER BY min(admin_level), name LIMIT ?"


@dataclass(frozen=True)
class FindingList:
    """Newest first. The condition is on `quality_row`, and a `window` is a LIMIT with its OFFSET."""

    condition: str = f"status IN {STATUSES}"
    parameters: dict[str, Any] = field(default_factory=dict)

    def of(self, subject: str, wanted: str | int) -> "FindingList":
        """Only those of one of the `SUBJECTS`."""
        own = SUBJECTS[subject].replace("$wanted", f"${subject}")
        return FindingList(f"({self.condition}) AND ({own})", {**self.parameters, subject: wanted})

    def counts(self, db: Database) -> Counter[tuple[str, str]]:
        """By kind and status."""
        sql = f"SELECT kind, status, count(*) FROM quality_row WHERE {self.condition} GROUP BY ALL"
        return Counter(
            {(kind, status): count for kind, status, count in db.rows(sql, self.parameters or None)}
        )

    def findings(self, db: Database, window: str = "") -> list[Finding]:
        return findings_where(db, self.condition, self.parameters, window)

    def shapes(self, db: Database, window: str) -> list[dict[str, Any]]:
        return db.records(_SHAPES.format(condition=self.condition, window=window), self.parameters or None)


def area_names(db: Database, most: int) -> list[str]:
    """The largest kinds of area first."""
    return [name for (name,) in db.rows(_AREAS, [most])]
