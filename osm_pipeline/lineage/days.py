"""On which days, in UTC, a change falls.

A diff may hold a week of edits, so a change falls on the days of the edits that caused it. It falls on its
change set's day if it is a steward's own, or if none of its edits has a time that can be believed.
"""

from dataclasses import dataclass
from datetime import date
from typing import Any

from osm_pipeline.store.database import Database

# A condition on an edit or a cause.
EDITED_THEN = "edited_at >= $start::TIMESTAMPTZ AND edited_at < ($end + 1)::TIMESTAMPTZ"
# An extract's feed gives a delete the time of the version before, and an old element may enter a region.
# So an edit from before `believed_from` does not say when its change was made.
# The first load is where the map begins, and no change to it.
_DATED = """
    SELECT change_set_id, coalesce(source_time, applied_at)::DATE AS day, source_time IS NULL AS is_local,
           features_created + features_modified + features_deleted + features_restored > 0 AS has_changes,
           max(source_time) OVER (ORDER BY change_set_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
               - INTERVAL 1 DAY AS believed_from
    FROM change_set
"""
_OF_THE_DAYS = f"FROM ({_DATED}) WHERE day BETWEEN $start AND $end AND change_set_id > 1"
_EDITED = f"SELECT feature_key, change_set_id FROM feature_change_cause WHERE {EDITED_THEN}"
_WITH_A_TIME = f"""
    SELECT feature_key, change_set_id FROM feature_change_cause JOIN ({_OF_THE_DAYS}) USING (change_set_id)
    WHERE NOT is_local AND edited_at >= believed_from
"""
_COVERED = f"""
    SELECT coalesce(min(day) FILTER (NOT is_local), min(day)),
           coalesce(max(day) FILTER (NOT is_local), max(day)),
           max(day) FILTER (has_changes AND change_set_id > 1)
    FROM ({_DATED})
"""


@dataclass(frozen=True)
class Days:
    """With both ends included."""

    start: date
    end: date

    @property
    def parameters(self) -> dict[str, Any]:
        return {"start": self.start, "end": self.end}

    def change_sets(self, db: Database) -> tuple[int, int, int]:
        """How many are dated on these days, and the first and the last of them."""
        sql = f"SELECT count(*), min(change_set_id), max(change_set_id) FROM ({_OF_THE_DAYS})"
        count, first, last = db.rows(sql, self.parameters)[0]
        return count, first, last

    def range_of_changes(self, db: Database) -> tuple[int, int]:
        """The change sets between which all changes of these days lie. The first is greater if none does."""
        sql = f"""
            SELECT coalesce(min(change_set_id), 1), coalesce(max(change_set_id), 0)
            FROM (SELECT change_set_id FROM ({_OF_THE_DAYS}) UNION ALL SELECT change_set_id FROM ({_EDITED}))
        """
        first, last = db.rows(sql, self.parameters)[0]
        return first, last

    @staticmethod
    def has_change(feature_key: str, change_set_id: str) -> str:
        """A condition on these two columns of a change."""
        change = f"({feature_key}, {change_set_id})"
        return f"""{change} IN ({_EDITED})
            OR {change_set_id} IN (SELECT change_set_id FROM ({_OF_THE_DAYS}))
               AND {change} NOT IN ({_WITH_A_TIME})"""


def days_covered(db: Database) -> tuple[Days, date]:
    """Those of the data, and the day of the latest change, which a steward may have made since."""
    first, last, latest_change = db.rows(_COVERED)[0]
    return Days(first, last), max(last, latest_change or last)
