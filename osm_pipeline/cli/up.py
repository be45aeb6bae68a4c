"""The `up`, `demo` and `serve` commands, which run until they are stopped."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from osm_pipeline._util.addresses import DEFAULT_MAP_PORT, LOOPBACK, Host
from osm_pipeline.cli.event_printer import Printer, describe
from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import Command, given_home, host_option, place_in_feed, with_home, with_region
from osm_pipeline.config.home import DAGSTER_URL_VARIABLE, HOME_VARIABLE, Home
from osm_pipeline.errors import UsageError
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.service.ports import Ports, choose_ports

_PORT = click.IntRange(1, 65535)
_OPEN_DAGSTER = "--open-dagster-without-login"
_with_host = host_option("Where the map, /healthz and /metrics listen.")


def _with_ports(command: Command) -> Command:
    """Gives the command `choose`, which chooses them."""

    @_with_host
    @click.option("--port", type=_PORT, help="Dagster's port.  [default: 3000, or a free one]")
    @click.option("--map-port", type=_PORT, help="The map's port.  [default: 3001, or a free one]")
    @click.option(
        _OPEN_DAGSTER,
        is_flag=True,
        help="Let Dagster's UI listen on --host too. Whoever reaches it can then change the store.",
    )
    @wraps(command)
    def wrapper(
        host: Host | None,
        port: int | None,
        map_port: int | None,
        open_dagster_without_login: bool,
        **rest: Any,
    ) -> Any:
        if open_dagster_without_login and not host:
            raise UsageError(f"{_OPEN_DAGSTER} needs --host.", "Add the address on which it is to listen.")
        dagster_host = host if host and open_dagster_without_login else LOOPBACK
        return command(choose=partial(choose_ports, dagster_host, port, host or LOOPBACK, map_port), **rest)

    return wrapper


@click.command()
@click.argument("extract", required=False)
@place_in_feed
@with_region
@_with_ports
@with_home
def up(home: Home, extract: str | None, choose: Callable[[], Ports], **of_extract: Any) -> None:
    """Keep a store current, with Dagster and the map running.

    Loads EXTRACT, a path or URL, if there is no store yet. --host lets others read the map,
    and leaves Dagster's UI on 127.0.0.1.

    \b
    Example:
      osm-pipeline up https://download.geofabrik.de/europe/monaco-latest.osm.pbf
    """
    from osm_pipeline.orchestration.build import build_definitions
    from osm_pipeline.service.supervisor import serve, sole_service

    if not extract and any(value is not None for value in of_extract.values()):
        raise UsageError(
            "--feed, --sequence, --region and --buffer-km describe an extract, and none is given.",
            "To move a store to another feed, use `osm-pipeline switch-feed FEED`. "
            "To change its region, use `osm-pipeline load`.",
        )
    build_definitions(home.path)  # a mistake in the settings is clearer here than in Dagster's log
    with sole_service(home):
        ports = choose()
        if extract and home.store_file.exists():
            say(f"{home.path} has a store, which stays as it is. `osm-pipeline load` reloads one.")
            extract = None
        elif not extract and not home.store_file.exists():
            say(f"{home.path} has no store yet. Launch load_job in Dagster, or run `osm-pipeline load`.")
        serve(home, ports, say, lambda: _load(home, extract, **of_extract) if extract else None)


@click.command()
@click.option("--headless", is_flag=True, help="Run the sensor's runs to the end, print a summary and exit.")
@_with_ports
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The demo's folder. Another store is never touched.  [default: ${HOME_VARIABLE}, else ./var/demo]",
)
def demo(home: Path | None, headless: bool, choose: Callable[[], Ports]) -> None:
    """Try it all on an invented town and the diffs that change it.

    \b
    Example:
      osm-pipeline demo
      osm-pipeline demo --headless --home /tmp/town
    """
    from osm_pipeline.ingest.changesets.fetch import poll_briefly
    from osm_pipeline.sample import write_sample
    from osm_pipeline.service.demo import SAMPLE_FOLDER, demo_home, run_to_the_end, write_settings
    from osm_pipeline.service.supervisor import serve, sole_service
    from osm_pipeline.stewardship.findings import checks_of

    place = demo_home(given_home(home), partial(say, err=True))
    with sole_service(place):
        sample = write_sample(place.path / SAMPLE_FOLDER)
        write_settings(place)
        if place.store_file.exists():
            say(f"Going on with the town in {place.path}. Delete that folder to start again.")
        else:
            say(f"An invented town, in {place.path}")
            _load(place, sample.extract, feed=sample.feed)
        poll_briefly(place)  # so that the first runs already show their mappers' comments
        if headless:
            for change_set in run_to_the_end(place, len(sample.story)):
                say(f"{sample.story[(change_set.sequence or 0) - 1]}\n  {describe(change_set)}")
                for finding in change_set.guard_findings or ():
                    say(f"  Guard: {finding}.")
            now = Pipeline(place.path).status()
            contents = f"{now.features:,} features, {now.change_set_id} change sets"
            say(f"\nThe store is at sequence {now.sequence}: {contents}.")
            commands = ["quarantine" if now.open_cases else "changes"]
            for command in [*commands, "findings"] if checks_of(Home(place.path)) else commands:
                say(f"Next: osm-pipeline {command} --home {shlex.quote(str(place.path))}")
        else:
            say("Dagster applies these diffs one by one, which takes a few minutes. The last is quarantined.")
            say("\n".join(f"Sequence {number}: {line}" for number, line in enumerate(sample.story, start=1)))
            serve(place, choose(), say)


def _load(home: Home, extract: str | Path, **of_extract: Any) -> None:
    with Printer(home) as printer:
        printer.pipeline.load(extract, **of_extract)


def _web_address(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    with suppress(ValueError):
        if not url or (urlsplit(url).scheme in ("http", "https") and urlsplit(url).netloc):
            return url
    raise click.BadParameter("give a URL such as http://127.0.0.1:3000.")


@click.command()
@_with_host
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="P", help="[default: 3001, or else a free one]"
)
@click.option(
    "--dagster-url",
    envvar=DAGSTER_URL_VARIABLE,
    show_envvar=True,
    callback=_web_address,
    metavar="URL",
    help="Where Dagster runs, to link each change set to its run.",
)
@with_home
def serve(home: Home, host: Host | None, port: int | None, dagster_url: str | None) -> None:
    """Serve the map, /healthz and /metrics, read-only.

    It follows the published copy and the tiles as they change, and waits for them if the store
    is still loading.

    \b
    Example:
      osm-pipeline serve
      osm-pipeline serve --host 0.0.0.0 --port 3001
      osm-pipeline serve --port 8080 --dagster-url http://127.0.0.1:3000
    """
    with suppress(KeyboardInterrupt):  # Ctrl-C and SIGTERM are how a server ends
        from osm_pipeline.web.app import create_app
        from osm_pipeline.web.server import server_of

        host = host or LOOPBACK
        app = create_app(home, dagster_url, host)
        with host.listen_by_default(port, DEFAULT_MAP_PORT, "--port") as listener:
            local, outside = host.local_url(port := listener.getsockname()[1]), host.url(port)
            say(f"The map is at {local}" + (f" and for others at {outside}" if outside != local else ""))
            server_of(app).run([listener])
