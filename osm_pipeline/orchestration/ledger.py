"""What one Dagster instance has been told about the store. Kept in the instance, so a wipe forgets it too."""

import dagster as dg

from osm_pipeline.store.state_file import State

_FEED = "osm_pipeline/feed"
_SETTINGS = "osm_pipeline/product_settings"


def partitions_feed(instance: dg.DagsterInstance) -> str | None:
    """The store and feed whose sequences the partitions stand for."""
    return _read(instance, _FEED)


def set_partitions_feed(instance: dg.DagsterInstance, feed: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({_FEED: feed})


def refreshed_with(instance: dg.DagsterInstance) -> str | None:
    """A fingerprint of the products' settings at the last run of the refresh job."""
    return _read(instance, _SETTINGS)


def set_refreshed_with(instance: dg.DagsterInstance, fingerprint: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({_SETTINGS: fingerprint})


def reported(instance: dg.DagsterInstance, state: State, asset: str) -> int:
    """The newest change set for which the asset has a materialization."""
    # A restored backup takes the store back, and later ids then mean other change sets.
    return min(int(_read(instance, _mark(state, asset)) or 0), state.position.change_set_id)


def set_reported(instance: dg.DagsterInstance, state: State, asset: str, change_set_id: int) -> None:
    newest = max(change_set_id, reported(instance, state, asset))
    instance.daemon_cursor_storage.set_cursor_values({_mark(state, asset): str(newest)})


def _mark(state: State, asset: str) -> str:
    return f"osm_pipeline/reported/{state.store_id}/{asset}"


def _read(instance: dg.DagsterInstance, key: str) -> str | None:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)
