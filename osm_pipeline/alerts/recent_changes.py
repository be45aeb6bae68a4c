"""What is alarming about the change sets from `first` on. Dagster's checks say the same."""

from osm_pipeline.stewardship.guards.judges import QUARANTINED
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import State

_EXAMPLES = 5
# A jump counts only as far as it has not been undone since.
_LARGEST_JUMP = """
    SELECT coalesce(max(jump), 0), arg_max(change_set_id, jump)
    FROM (SELECT now.change_set_id, least(now.problems_total, $problems) - before.problems_total AS jump
          FROM change_set AS now JOIN change_set AS before ON before.change_set_id = now.change_set_id - 1
          WHERE now.change_set_id >= $first)
"""
_GUARDS = "SELECT sequence, unnest(guard_findings) FROM change_set WHERE change_set_id >= ?"


def jump_in_problems(store: Store, state: State, first: int) -> tuple[int, str | None]:
    """The most unbuildable features that one of them added, and a sentence if that is too many."""
    jump, change_set_id = store.rows(_LARGEST_JUMP, {"first": first, "problems": state.problems})[0]
    said = f"Change set {change_set_id} left {jump:,} more features unbuildable. See feature_problem."
    return jump, said if jump > store.home.settings.checks.max_new_problems else None


def guards_said(store: Store, state: State, first: int) -> list[str]:
    """A few sentences. A quarantine counts only while a case is open."""
    return [
        f"Sequence {sequence}: {finding}."
        for sequence, finding in store.rows(_GUARDS, [first])
        if state.open_cases or not finding.startswith(QUARANTINED)
    ][:_EXAMPLES]


def last_guarded(store: Store) -> int:
    """The newest change set on which a guard has said something."""
    return int(store.value("SELECT max(change_set_id) FROM change_set WHERE guard_findings NOT NULL") or 0)
