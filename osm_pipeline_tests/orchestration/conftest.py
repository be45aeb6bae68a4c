import shutil
import sqlite3
from contextlib import ExitStack

import dagster as dg
import pytest
import sqlalchemy

from osm_pipeline.config.home import Home
from osm_pipeline.orchestration.headless import headless
from osm_pipeline.orchestration.instance import open_instance
from osm_pipeline.orchestration.names import RANGE_END_TAG, RANGE_START_TAG
from osm_pipeline.orchestration.partitions import key_of
from osm_pipeline.store.state_file import read_state

# Products multiply a run's events, so only the tests that are about them have any.
NO_PRODUCTS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false\n"
# By default Dagster captures each run's output with `tail -F` processes, which can outlive it.
NO_CAPTURE = """
compute_logs: {module: dagster._core.storage.noop_compute_log_manager, class: NoOpComputeLogManager}
"""


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def _spare_the_disk(connection, _):
    """Dagster opens SQLite anew for each event, and no test cuts the power."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


def shop(number, name="Shop", version=1):
    return f"n{number} v{version} x1.{number:03d} y1 Tshop=bakery,name={name}"


class Steward:
    """A town under a real Dagster instance, whose sensors tick when a test says so."""

    def __init__(self, town, dagster):
        self.town, self.dagster, self.instance = town, dagster, dagster.instance

    @property
    def state(self):
        return read_state(self.town.home)

    def tick(self):
        """The one run that the replication sensor asks for."""
        runs = self.dagster.tick("replication_sensor")
        assert len(runs) == 1, self.skip()
        return runs[0]

    def request(self, sensor="replication_sensor"):
        requests, skipped = self.dagster.requests(sensor)
        assert len(requests) == 1, skipped
        return requests[0]

    def skip(self, sensor="replication_sensor"):
        requests, skipped = self.dagster.requests(sensor)
        assert not requests, [each.tags for each in requests]
        return skipped

    def backfill(self, first, last, assets=None, **config):
        return self.dagster.run(
            "replication_job",
            {"ops": {op: {"config": values} for op, values in config.items()}},
            tags={RANGE_START_TAG: key_of(first), RANGE_END_TAG: key_of(last)},
            asset_selection=assets and [dg.AssetKey(name) for name in assets],
        )

    def launch(self, job, op, **config):
        return self.dagster.run(job, {"ops": {op: {"config": config}}})

    def passes(self, check):
        """The latest result of one of `fact_feature`'s checks."""
        key = dg.AssetCheckKey(dg.AssetKey("fact_feature"), check)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation.passed

    def partitions(self):
        return [int(key) for key in self.instance.get_dynamic_partitions("osm_sequence")]

    def metadata(self, asset, sequence=None):
        """The metadata of the newest materialization, or None."""
        keys = None if sequence is None else [key_of(sequence)]
        wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=keys)
        for record in self.instance.fetch_materializations(wanted, limit=1).records:
            return values(record.asset_materialization.metadata)
        return None


def values(metadata):
    return {name: entry.value for name, entry in metadata.items()}


def observed(result):
    (event,) = result.get_asset_observation_events()
    return values(event.asset_observation_data.asset_observation.metadata)


def failure_of(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data


def checks_of(result):
    return {
        each.asset_check_key.to_user_string(): each.passed for each in result.get_asset_check_evaluations()
    }


@pytest.fixture(scope="session")
def blank_instance(tmp_path_factory):
    """A folder to copy, since creating Dagster's tables takes longer than most runs."""
    home = Home(tmp_path_factory.mktemp("blank"))
    open_instance(home).dispose()
    return home.path / "dagster"


@pytest.fixture
def start(town, blank_instance):
    """Configures the town, loads these elements if there are any, and opens its instance."""
    with ExitStack() as stack:

        def started(settings=NO_PRODUCTS, elements=(shop(1),)):  # noqa: B008
            town.configure(settings)
            if elements:
                town.load(*elements)
            shutil.copytree(blank_instance, town.home.path / "dagster")
            return Steward(town, stack.enter_context(headless(town.home)))

        yield started
