"""What a Dagster instance has been told about a store. It is kept there, so a wipe forgets it too."""

import dagster as dg

from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.region import Region
from osm_pipeline.store.state_file import State

FEED = "feed"  # the store and feed whose sequences the partitions stand for
PRODUCT_SETTINGS = "product_settings"  # their fingerprint at the last run of the refresh job
PUBLISHED_COPY = "published_copy"  # the one that `published_store` shows


def read(instance: dg.DagsterInstance, region: Region, key: str) -> str | None:
    return private_api.read_value(instance, f"osm_pipeline/{region.named(key)}")


def write(instance: dg.DagsterInstance, region: Region, key: str, value: str) -> None:
    private_api.write_value(instance, f"osm_pipeline/{region.named(key)}", value)


def reported(instance: dg.DagsterInstance, region: Region, state: State, asset: str) -> int:
    """The newest change set for which the asset has a materialization."""
    newest = int(read(instance, region, f"reported/{state.store_id}/{asset}") or 0)
    # A restored backup takes the store back, and later ids then mean other change sets.
    return min(newest, state.position.change_set_id)


def set_reported(
    instance: dg.DagsterInstance, region: Region, state: State, asset: str, change_set_id: int
) -> None:
    newest = max(change_set_id, reported(instance, region, state, asset))
    write(instance, region, f"reported/{state.store_id}/{asset}", str(newest))
