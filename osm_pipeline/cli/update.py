"""The `update` command."""

import time

import click

from osm_pipeline.cli.common import SEQUENCE, progress_bars, with_allow_reuse
from osm_pipeline.cli.finishing import Afterwards, describe, recorded_write
from osm_pipeline.cli.output import say
from osm_pipeline.errors import TryLater
from osm_pipeline.home import Home
from osm_pipeline.interruption import is_interruption
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.store.live import open_store


@click.command()
@click.option("--until", type=SEQUENCE, help="Stop after this sequence.")
@click.option("--follow", is_flag=True, help="Keep running, and apply new sequences as they appear.")
@with_allow_reuse
@recorded_write
def update(
    home: Home, until: int | None, follow: bool, allow_reuse: bool, author: Author, afterwards: Afterwards
) -> None:
    """Apply the feed's pending sequences in order.

    \b
    Example:
      osm-pipeline update --follow
    """
    if not follow:
        if not _update_once(home, until, author, allow_reuse, afterwards, quiet=False)[1]:
            raise click.exceptions.Exit(1)
        return
    try:
        _follow(home, until, author, allow_reuse, afterwards)
    except (KeyboardInterrupt, Exception) as error:
        if not is_interruption(error):
            raise
        say("Stopped.")


def _follow(home: Home, until: int | None, author: Author, allow_reuse: bool, afterwards: Afterwards) -> None:
    complaint, first = None, True
    while True:
        home = Home(home.path)  # picks up edited settings
        try:
            sequence, _ = _update_once(
                home, until, author, allow_reuse and first, afterwards, quiet=not first
            )
            complaint, first = None, False
            if until is not None and sequence >= until:
                return
        except TryLater as error:
            if error.cause != complaint:
                say(f"Waiting: {error}", err=True)
            complaint, first = error.cause, False
        time.sleep(home.settings.feed.poll_seconds)


def _update_once(
    home: Home, until: int | None, author: Author, allow_reuse: bool, afterwards: Afterwards, *, quiet: bool
) -> tuple[int, bool]:
    """The sequence reached, and whether every product is well."""
    from osm_pipeline.operations.catch_up import catch_up

    with progress_bars() as progress, open_store(home) as store:
        well = True

        def on_applied(change_set: ChangeSet, last: int) -> None:
            say(describe(change_set))

        def finish() -> None:
            nonlocal well
            well = afterwards.run(store, progress)

        updated = catch_up(store, until, author, allow_reuse, on_applied, finish)
    if not quiet and updated.head < updated.sequence:
        say(f"Warning: the feed's head is {updated.head}, behind the store's {updated.sequence}.", err=True)
    elif not quiet or updated.applied:
        rest = f"; the feed is at {updated.head}" if updated.head > updated.sequence else ", up to date"
        say(f"At sequence {updated.sequence}{rest}.")
    return updated.sequence, well
