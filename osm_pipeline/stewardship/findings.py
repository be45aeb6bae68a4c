"""The findings of the checks as a steward reads them, and their dismissal."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import shapely

from osm_pipeline._util.plurals import first_numbers
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author, require_actor
from osm_pipeline.lineage.product_rows import set_dismissed
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.store.database import Database

STATUSES = ("new", "open", "unknown", "mended", "dismissed")
NO_FINDINGS = ("at_edge", "merged")  # the other statuses of `quality_row`, which are listed only on request
_OWN_WORDS = r"(\. )?Dismisses finding [0-9, ]+(and [0-9,]+ more)?$"  # which follow the steward's note
_NEWEST_FIRST = "ORDER BY found_in DESC, finding_id"
_FINDINGS = f"""
    WITH chosen AS MATERIALIZED (FROM quality_row WHERE {{condition}} {_NEWEST_FIRST} {{window}}),
    named AS (
        SELECT feature_key, arg_max(name, snapshot_key) AS name
        FROM (SELECT feature_key, name, snapshot_key FROM internal.version
              UNION ALL SELECT feature_key, name, 1::BIGINT << 62 FROM feature_problem)
        SEMI JOIN chosen USING (feature_key) GROUP BY feature_key)
    SELECT finding_id, kind, status, feature_key, named.name, detail, area_key, area.name AS area, lon, lat,
           ST_AsWKB(chosen.geom) AS wkb, found_from, found_in, found_at, found.sequence, found.reason,
           mended_from, mended_in, mended_at, mended.reason AS mended_because,
           split_from, merged_into, dismissal.actor AS dismissed_by,
           nullif(regexp_replace(dismissal.note, '{_OWN_WORDS}', ''), '') AS dismissal_note
    FROM chosen
    LEFT JOIN named USING (feature_key)
    LEFT JOIN (SELECT area_key, name FROM dim_area) AS area USING (area_key)
    LEFT JOIN change_set AS found ON found.change_set_id = found_in
    LEFT JOIN change_set AS mended ON mended.change_set_id = mended_in
    LEFT JOIN change_set AS dismissal ON dismissal.change_set_id = dismissed_in
    {_NEWEST_FIRST}
"""
_CAUSES = """
    SELECT row_id, event, change_set_id, sequence, reason, actor, feature_key,
           cause_type || '/' || cause_id AS element, effect, osm_changeset, cause.mapper, edited_at, comment
    FROM product_history_cause AS cause
    LEFT JOIN change_set USING (change_set_id)
    LEFT JOIN internal.osm_changeset USING (osm_changeset)
    WHERE row_id IN (SELECT unnest(?::BIGINT[])) ORDER BY row_id, rank
"""
_AREAS_CALLED = """
    SELECT ST_AsWKB(geom) FROM dim_area
    WHERE area_key = $key OR strip_accents(lower(name)) = strip_accents(lower(trim($name)))
"""
_IN_BOX = "SELECT finding_id, lon, lat FROM quality_row WHERE lon BETWEEN $1 AND $3 AND lat BETWEEN $2 AND $4"
_OF_A_DIFF = ("replication", "reuse_override")
_BY_HAND = {
    "correction": "correction",
    "survey": "survey",
    "reload": "reload",
    "quarantine_accepted": "acceptance",
}
_EFFECTS = {
    "nodes_changed": "got other nodes",
    "members_changed": "got other members",
    "new_version": "got a new version",
    "boundary_changed": "changed as a boundary",
    "first_seen": "came into the region",
    "entered_region": "came into the region",
    "left_region": "left the region",
}


@dataclass(frozen=True)
class Edit:
    """One that may have caused a finding, or mended it."""

    change_set_id: int
    sequence: int | None
    reason: str | None  # of the change set, as is the actor
    actor: str | None
    feature: str  # what it changed
    element: str  # that feature, or a part of it
    effect: str
    osm_changeset: int | None
    mapper: str | None
    edited_at: datetime | None
    comment: str | None

    @property
    def text(self) -> str:
        part = "" if self.element == self.feature else f" of {self.feature}"
        how = (
            ""
            if self.reason in (*_OF_A_DIFF, None)
            else f", with the {_BY_HAND.get(self.reason or '', 'change')} by {self.actor}"
        )
        return f"{self.element}{part} {_EFFECTS.get(self.effect, f'was {self.effect}')}{how}"

    @property
    def revert(self) -> dict[str, Any] | None:
        """The options of `revert` that undo it. A steward's own change is withdrawn instead."""
        if self.osm_changeset:
            return {"osm_changeset": self.osm_changeset}
        return {"sequence": self.sequence, "feature": [self.feature]} if self.reason in _OF_A_DIFF else None


@dataclass(frozen=True)
class Finding:
    """It came in one of the change sets `found_from` to `found_in`, and likewise for its mending.

    Without `found_from`, it was there when its check first ran. The likeliest edit comes first in each list.
    """

    finding_id: int
    kind: str
    status: str
    feature: str | None
    name: str | None
    detail: str | None
    area_key: int | None
    area: str | None
    lon: float | None
    lat: float | None
    wkb: bytes | None
    found_from: int | None
    found_in: int
    found_at: datetime | None
    sequence: int | None  # of the change set `found_in`, as is the reason
    reason: str | None
    causes: list[Edit]
    mended_from: int | None
    mended_in: int | None
    mended_at: datetime | None
    mended_because: str | None  # the reason of the change set `mended_in`
    mended_by: list[Edit]
    dismissed_by: str | None
    dismissal_note: str | None
    split_from: int | None  # the finding of which it is a further part, and whose past it shares
    merged_into: int | None


@dataclass(frozen=True)
class Choice:
    """Some findings. Each part that is given must fit, by any one of its values."""

    kinds: Collection[str] = ()
    statuses: Collection[str] = ()
    areas: Collection[str] = ()  # by name, or as in relation/123
    since: date | None = None  # by the data's date in UTC. It leaves out those that a first build found.
    until: date | None = None

    def condition(self, db: Database) -> tuple[str, dict[str, Any]]:
        """On `quality_row`, with its parameters."""
        known = (*STATUSES, *NO_FINDINGS)
        if unknown := [each for each in self.statuses if each not in known]:
            raise UsageError(f"A finding cannot be {unknown[0]!r}.", f"Choose from {', '.join(known)}.")
        day = "make_timestamp(epoch_us(found_at))::DATE"
        parts = {
            "kinds": ("list_contains($kinds, kind)", [*self.kinds] or None),
            "statuses": ("list_contains($statuses, status)", [*(self.statuses or STATUSES)]),
            "inside": ("finding_id IN (SELECT unnest($inside::BIGINT[]))", _inside(db, self.areas)),
            "since": (f"found_from NOT NULL AND {day} >= $since", self.since),
            "until": (f"{day} <= $until", self.until),
        }
        given = {name: part for name, part in parts.items() if part[1] is not None}
        condition = " AND ".join(sql for sql, _ in given.values())
        return condition, {name: value for name, (_, value) in given.items()}


def checks_of(home: Home, asked: Collection[str] = ()) -> list[str]:
    """The kinds of finding. Raises UsageError if one that is `asked` for is not among them."""
    kinds = [name for name, each in home.settings.products.items() if each.check and each.enabled]
    if unknown := [each for each in asked if each not in kinds]:
        remedy = f'Set presets = ["quality"] in {home.settings_file}.'
        raise UsageError(
            f"There is no check {unknown[0]!r}.", f"Choose from {', '.join(kinds)}." if kinds else remedy
        )
    return kinds


def findings_where(
    db: Database, condition: str, parameters: dict[str, Any] | None = None, window: str = ""
) -> list[Finding]:
    """Newest first. The condition is on `quality_row`, and `window` is a LIMIT with its OFFSET."""
    rows = db.records(_FINDINGS.format(condition=condition, window=window), parameters or None)
    edits: dict[tuple[int, str], list[Edit]] = {}
    for row in db.records(_CAUSES, [[each["finding_id"] for each in rows]]):
        own = edits.setdefault((row.pop("row_id"), row.pop("event")), [])
        own.append(Edit(feature=label(row.pop("feature_key")), **row))
    return [
        Finding(
            feature=label(key) if (key := row.pop("feature_key")) and key % 10 in (1, 2, 3) else None,
            causes=edits.get((row["finding_id"], "came"), []),
            mended_by=edits.get((row["finding_id"], "went"), []),
            **row,
        )
        for row in rows
    ]


def _inside(db: Database, areas: Collection[str]) -> list[int] | None:
    found = []
    for area in areas:
        key = parse_reference(area) if "/" in area and area.rpartition("/")[2].strip().isdigit() else None
        if not (shapes := db.rows(_AREAS_CALLED, {"key": key, "name": area})):
            raise BadInput(f"The store has no area {area!r}.", "Give a name from dim_area, or relation/ID.")
        for (wkb,) in shapes:
            near = db.arrow(_IN_BOX, [*(outline := shapely.from_wkb(wkb)).bounds])
            is_inside = shapely.intersects_xy(outline, near["lon"].to_numpy(), near["lat"].to_numpy())
            found += near["finding_id"].filter(is_inside).to_pylist()
    return found if areas else None


def dismiss(writer: Writer, ids: Collection[int], author: Author, *, undo: bool) -> None:
    """A dismissal lasts as long as its finding. If the fault returns after a mending, it is a new finding."""
    require_actor(author, "A dismissal")
    if not (ids := sorted({*ids})):
        raise UsageError("No finding was given.", "Give the ids that `osm-pipeline findings` shows.")
    sql = "SELECT finding_id, status FROM quality_row WHERE finding_id IN (SELECT unnest(?::BIGINT[]))"
    statuses = dict(writer.store.rows(sql, [ids]))
    for id in ids:
        if statuses.get(id) not in (["dismissed"] if undo else ["new", "open", "unknown"]):
            fault = f"Finding {id} is {statuses[id]}" if id in statuses else f"There is no finding {id}"
            raise BadInput(f"{fault}, so nothing was changed.", "`osm-pipeline findings` lists them.")
    what = f"{'Reopens' if undo else 'Dismisses'} finding {first_numbers(ids)}"
    with writer.change_set("dismissal", author.doing(what)) as change:
        set_dismissed(change.store, ids, None if undo else change.draft.id)
