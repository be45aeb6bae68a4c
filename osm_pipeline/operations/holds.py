"""A steward places a hold, or lifts one."""

from datetime import UTC, datetime

from msgspec.structs import replace

from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.ingest.hold_file import Hold, editing_holds
from osm_pipeline.operations.status import current_state


def place_hold(home: Home, actor: str | None, note: str | None = None, sequence: int | None = None) -> Hold:
    """Adds a hold beside any others. Raises UsageError for a sequence that is applied already."""
    reached = current_state(home).position.sequence
    if sequence is not None and reached is not None and sequence <= reached:
        raise UsageError(
            f"Sequence {sequence} is already applied; the store is at {reached}.",
            "Hold without a sequence to stop here, and mend features with `apply --reason correction`.",
        )
    hold = Hold(datetime.now(UTC), actor or home.settings.actor, note, sequence)
    with editing_holds(home) as holds:
        holds.append(hold)
    return hold


def resume(
    home: Home,
    actor: str | None,
    note: str | None = None,
    sequence: int | None = None,
    held_by: str | None = None,
) -> list[Hold]:
    """Lifts the holds that stop the earliest held sequence, and returns them. Those on later ones stand.

    `sequence` and `held_by` choose other holds, by where they stop and by who placed them.
    """
    next_sequence = (current_state(home).position.sequence or 0) + 1

    def stops_at(hold: Hold) -> int:
        return max(hold.sequence or 0, next_sequence)

    with editing_holds(home) as holds:
        active = [hold for hold in holds if not hold.released_by]
        chosen = [hold for hold in active if held_by in (None, hold.actor)]
        # Whoever lets the diffs go on has not thereby agreed to a reload that waits.
        chosen = [hold for hold in chosen if not hold.request] or (chosen if sequence is None else [])
        first = min(map(stops_at, chosen), default=None) if sequence is None else sequence
        lifted = [hold for hold in chosen if stops_at(hold) == first]
        if active and not lifted:
            listed = "; ".join(hold.summary() for hold in sorted(active, key=stops_at))
            raise UsageError("There is no such hold.", f"With --sequence or --held-by, choose {listed}.")
        released_by = actor or home.settings.actor
        holds[:] = [
            replace(hold, released_by=released_by, release_note=note) if hold in lifted else hold
            for hold in holds
        ]
    return lifted
