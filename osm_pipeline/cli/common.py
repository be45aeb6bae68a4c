"""Options and progress bars that several commands share."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from osm_pipeline.home import HOME_VARIABLE, Home
from osm_pipeline.progress import Progress, silent

Command = Callable[..., Any]

SEQUENCE = click.IntRange(0, 999_999_999)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
with_allow_reuse = click.option(
    "--allow-reuse",
    is_flag=True,
    help="Let the next sequence reuse a deleted id, on the record. Needs --actor.",
)


def given_home(path: Path | None) -> Path | None:
    """`--home` may stand after the command or before it."""
    return path or click.get_current_context().find_root().params.get("home")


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


def with_actor(command: Command) -> Command:
    """Adds --actor and --note."""

    def not_blank(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
        if value is not None and not value.strip():
            raise click.BadParameter("give a name, or leave the option out.")
        return value

    actor = click.option(
        "--actor", callback=not_blank, help="Who answers for this.  [default: the setting `actor`]"
    )
    return actor(click.option("--note", help="Why, for the record.")(command))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each step on a terminal, and nothing in a log."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    tasks: dict[str, bars.TaskID] = {}

    def report(step: str, done: int, total: int | None) -> None:
        if step not in tasks:
            tasks[step] = display.add_task(step, total=total)
        display.update(tasks[step], completed=done, total=total)

    with display:
        yield report
