"""What other tools need to know about a change set, to take the elements that were written up to it."""

from datetime import UTC, datetime

from osm_pipeline.errors import BadInput
from osm_pipeline.store.database import Database


def element_timestamp(db: Database) -> datetime:
    """When the newest change set was applied, moved on so that each change set has a second of its own.

    A correction keeps its element's version. Tools that merge diffs then take the later timestamp.
    """
    seconds = db.value(
        "SELECT max(epoch_us(applied_at) // 1000000 - change_set_id) + max(change_set_id) FROM change_set"
    )
    return datetime.fromtimestamp(seconds, UTC)


def refuse_unless_recorded(db: Database, since: int) -> None:
    """Neither the first load nor store format 1 recorded which elements they wrote."""
    first = max(1, db.value("SELECT element_writes_after FROM internal.store"))
    if since < first:
        raise BadInput(
            f"The store can give the changed elements only since change set {first}, not since {since}.",
            "Start from `osm-pipeline export pbf`, which prints the cursor to go on from.",
        )
