"""The demo: its own home and settings, and the invented town's diffs run through Dagster without a server."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import HOME_VARIABLE, Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.lineage.change_sets import ChangeSet, change_sets_of_sequences
from osm_pipeline.orchestration.headless import headless
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.service.child_process import stop_signals
from osm_pipeline.store.live import open_store
from osm_pipeline.store.state_file import current_state, read_state

SAMPLE_FOLDER = "sample"
SETTINGS = Path(__file__).with_name("demo_settings.toml")
_DEMO_FOLDER = "demo"


def demo_home(given: Path | None, say: Callable[[str], None]) -> Home:
    """A folder inside the given one, if that holds another store."""
    home = Home.at(given) if given or os.environ.get(HOME_VARIABLE) else Home(Home.at().path / _DEMO_FOLDER)
    while home.store_file.exists() and not _holds_the_town(home):
        say(f"{home.path} holds another store, which the demo leaves alone.")
        home = Home(home.path / _DEMO_FOLDER)
    return home


def write_settings(home: Home) -> None:
    """Settings that are there already are the user's, and stay."""
    if not home.settings_file.exists():
        with atomic_write(home.settings_file) as temporary:
            temporary.write_bytes(SETTINGS.read_bytes())


def run_to_the_end(home: Home, last: int) -> Iterator[ChangeSet]:
    """Each sequence's change set, as the sensor's runs apply it. Ctrl-C takes effect between two runs."""
    printed = current_state(home).position.sequence or 0
    # On the main thread, Dagster would take the signals over, and fail the run that one interrupts.
    with headless(home) as dagster, stop_signals() as stopping, ThreadPoolExecutor(1) as thread:
        runs = dagster.run_until_idle()
        while thread.submit(next, runs, None).result():
            reached = current_state(home).position.sequence or 0
            with open_store(home) as store:
                yield from change_sets_of_sequences(store, printed + 1, min(reached, last))
            printed = reached
            if stopping:
                raise KeyboardInterrupt
        if printed < last:
            raise PipelineError(
                f"The demo stopped at sequence {printed}.", str(dagster.requests("replication_sensor")[1])
            )
    Pipeline(home.path).refresh()  # publishes, whatever the settings' interval


def _holds_the_town(home: Home) -> bool:
    state = read_state(home)
    feed = state and state.position.feed
    return bool(feed and Path(feed).parent == (home.path / SAMPLE_FOLDER).resolve())
