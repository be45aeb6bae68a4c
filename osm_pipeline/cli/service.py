"""Commands that run the pipeline under Dagster."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from osm_pipeline.cli.common import Command, given_home, place_in_feed, progress_bars, with_home
from osm_pipeline.cli.finishing import Afterwards, describe
from osm_pipeline.cli.output import say
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.home import HOME_VARIABLE, Home
from osm_pipeline.store.state_file import read_state

if TYPE_CHECKING:
    from osm_pipeline.sample import Sample

_PORT = click.IntRange(1, 65535)
_DEMO_FOLDER, _SAMPLE_FOLDER = "demo", "sample"


def _with_ports(command: Command) -> Command:
    port = click.option("--port", type=_PORT, help="Dagster's port.  [default: 3000, or a free one]")
    map_port = click.option("--map-port", type=_PORT, help="The map's port.  [default: 3001, or a free one]")
    return port(map_port(command))


@click.command()
@click.argument("extract", required=False)
@place_in_feed
@_with_ports
@with_home
def up(
    home: Home,
    extract: str | None,
    feed: str | None,
    sequence: int | None,
    port: int | None,
    map_port: int | None,
) -> None:
    """Keep a store current, with Dagster and the map running.

    Loads EXTRACT, a path or URL, if there is no store yet. Listens on 127.0.0.1 only.

    \b
    Example:
      osm-pipeline up https://download.geofabrik.de/europe/monaco-latest.osm.pbf
    """
    from osm_pipeline.orchestration.assembly import definitions_for
    from osm_pipeline.orchestration.instance import sole_service
    from osm_pipeline.orchestration.service import choose_ports, serve

    if not extract and (feed or sequence is not None):
        raise UsageError(
            "--feed and --sequence describe an extract, and none is given.",
            "To move a store to another feed, use `osm-pipeline switch-feed FEED`.",
        )
    definitions_for(home)  # a mistake in the settings is clearer here than in Dagster's log
    with sole_service(home):
        choose_ports(port, map_port)  # nor should a taken port wait for the load
        if extract and home.store_file.exists():
            say(f"{home.path} has a store, which stays as it is. `osm-pipeline load` reloads one.")
        elif extract:
            _load(home, extract, feed, sequence)
        elif not home.store_file.exists():
            say(f"{home.path} has no store yet. Launch load_job in Dagster, or run `osm-pipeline load`.")
        serve(home, choose_ports(port, map_port), say)


@click.command()
@click.option("--headless", is_flag=True, help="Run the sensor's runs to the end, print a summary and exit.")
@_with_ports
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The demo's folder. Another store is never touched.  [default: ${HOME_VARIABLE}, else ./var/demo]",
)
def demo(home: Path | None, headless: bool, port: int | None, map_port: int | None) -> None:
    """Try it all on an invented town and a dozen diffs.

    \b
    Example:
      osm-pipeline demo
      osm-pipeline demo --headless --home /tmp/town
    """
    from osm_pipeline.orchestration.instance import sole_service
    from osm_pipeline.orchestration.service import choose_ports, serve
    from osm_pipeline.sample import write_sample

    place = _demo_home(given_home(home))
    with sole_service(place):
        sample = write_sample(place.path / _SAMPLE_FOLDER)
        if place.store_file.exists():
            say(f"Going on with the town in {place.path}. Delete that folder to start again.")
        else:
            say(f"An invented town, in {place.path}")
            _load(place, str(sample.extract), str(sample.feed), None)
        if headless:
            _run_to_the_end(place, sample)
        else:
            say("\n".join(f"Sequence {number}: {line}" for number, line in enumerate(sample.story, start=1)))
            serve(place, choose_ports(port, map_port), say)


def _load(home: Home, extract: str, feed: str | None, sequence: int | None) -> None:
    from osm_pipeline.ingest.load import load
    from osm_pipeline.store.live import open_store

    with progress_bars() as progress:
        say(describe(load(home, extract, feed=feed, sequence=sequence, progress=progress)))
        with open_store(home) as store:
            Afterwards(refresh=True, publish=True).run(store, progress)


def _demo_home(given: Path | None) -> Home:
    home = Home.at(given) if given or os.environ.get(HOME_VARIABLE) else Home(Home.at().path / _DEMO_FOLDER)
    while home.store_file.exists() and not _holds_the_town(home):
        say(f"{home.path} holds another store, which the demo leaves alone.", err=True)
        home = Home(home.path / _DEMO_FOLDER)
    return home


def _holds_the_town(home: Home) -> bool:
    state = read_state(home)
    feed = state and state.position.feed
    return bool(feed and Path(feed).parent == (home.path / _SAMPLE_FOLDER).resolve())


def _run_to_the_end(home: Home, sample: "Sample") -> None:
    from osm_pipeline.lineage.change_sets import change_sets_of_sequences
    from osm_pipeline.operations.status import current_state
    from osm_pipeline.orchestration.headless import headless
    from osm_pipeline.store.live import open_store
    from osm_pipeline.store.published import publish

    told = current_state(home).position.sequence or 0
    with headless(home) as dagster:
        for _ in dagster.run_until_idle():
            reached = current_state(home).position.sequence or 0
            with open_store(home) as store:
                for change_set in change_sets_of_sequences(store, told + 1, min(reached, len(sample.story))):
                    say(f"{sample.story[(change_set.sequence or 0) - 1]}\n  {describe(change_set)}")
            told = reached
        if told < len(sample.story):
            raise PipelineError(
                f"The demo stopped at sequence {told}.", str(dagster.requests("replication_sensor")[1])
            )
    with open_store(home) as store:
        state = publish(store)
    contents = f"{state.features:,} features, {state.position.change_set_id} change sets"
    say(f"\nThe store is at sequence {told}: {contents}.")
    say(f"Next: osm-pipeline changes --home {shlex.quote(str(home.path))}")
