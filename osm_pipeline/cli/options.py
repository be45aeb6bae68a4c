"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from osm_pipeline._util.addresses import Host
from osm_pipeline.cli.event_printer import Printer
from osm_pipeline.config.home import HOME_VARIABLE, Home
from osm_pipeline.operations.arguments import MAX_SEQUENCE

Command = Callable[..., Any]

SEQUENCE = click.IntRange(0, MAX_SEQUENCE)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
no_refresh = click.option("--no-refresh", is_flag=True, help="Leave the products as they are.")
no_publish = click.option("--no-publish", is_flag=True, help="Leave the readers' copy as it is.")
with_allow_reuse = click.option(
    "--allow-reuse",
    is_flag=True,
    help="Let the next sequence reuse a deleted id, on the record. Needs --actor.",
)


def host_option(meaning: str) -> Callable[[Command], Command]:
    """Gives the command a `Host`, or None."""
    return click.option(
        "--host",
        metavar="ADDRESS",
        callback=lambda context, option, name: None if name is None else Host.named(name),
        help=f"{meaning} 0.0.0.0 is all IPv4 addresses, and :: is all.  [default: 127.0.0.1]",
    )


def given_home(path: Path | None) -> Path | None:
    """`--home` may stand after the command or before it."""
    before: Path | None = click.get_current_context().find_root().params.get("home")
    if path and before and path.resolve() != before.resolve():
        raise click.UsageError("--home is given more than once, and takes one value. Choose one.")
    return path or before


def with_home(command: Command) -> Command:
    @click.option(
        "--home",
        type=click.Path(file_okay=False, path_type=Path),
        help=f"The store's folder.  [default: ${HOME_VARIABLE}, else ./var]",
    )
    @functools.wraps(command)
    def wrapper(home: Path | None, **options: Any) -> Any:
        return command(home=Home.at(given_home(home)), **options)

    return wrapper


def place_in_feed(command: Command) -> Command:
    """Adds --feed and --sequence, which describe an extract."""
    feed = click.option(
        "--feed", help="Folder or URL of the replication feed.  [default: the extract's header]"
    )
    sequence = click.option("--sequence", type=SEQUENCE, help="The sequence that the extract is current to.")
    return feed(sequence(command))


def with_region(command: Command) -> Command:
    """Adds --region and --buffer-km."""
    region = click.option(
        "--region",
        help="Keep only this part of the extract: a .geojson or .poly file, W,S,E,N, or relation/ID. "
        "The feed may then cover more, up to the planet. `none` removes a region.",
    )
    buffer = click.option(
        "--buffer-km", type=float, help="Keep elements this far around the region.  [default: 2]"
    )
    return region(buffer(command))


def with_actor(command: Command) -> Command:
    """Adds --actor and --note."""
    actor = click.option("--actor", help="Who is responsible for this.  [default: the setting `actor`]")
    return actor(click.option("--note", help="Why, for the record.")(command))


def with_pipeline(command: Command) -> Command:
    """Gives the command a `Pipeline` that prints what it does. It exits 1 if a product has failed."""

    @with_home
    @functools.wraps(command)
    def wrapper(home: Home, **options: Any) -> None:
        with Printer(home, as_json=options.get("as_json", False)) as printer:
            command(printer.pipeline, **options)
        if printer.product_failed:
            raise click.exceptions.Exit(1)

    return wrapper


def recorded_write(command: Command) -> Command:
    """The options of a command that writes a change set."""
    return with_actor(no_refresh(no_publish(with_pipeline(command))))
