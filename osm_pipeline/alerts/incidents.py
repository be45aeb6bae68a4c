"""The names of the incidents that both Dagster and `update` may notice, so that only one of them posts it."""

from osm_pipeline.errors import OnHold
from osm_pipeline.stewardship.holds import Hold
from osm_pipeline.store.state_file import State


def incident_of_hold(hold: Hold) -> str:
    return f"{OnHold.__name__}/{hold.since.isoformat()}"


def incident_of_product(state: State, product: str) -> str:
    """Products that fail together, as one does with those that read it, are one incident."""
    return f"products/{state.store_id[:8]}/{state.watermarks.get(product, 0)}"


def incident_of_guards(state: State, change_set_id: int) -> str:
    """Each new finding is an incident of its own, so it is announced while older cases are open too."""
    return f"guards/{state.store_id[:8]}/{change_set_id}"
