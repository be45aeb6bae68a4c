"""The `update` command."""

import click

from osm_pipeline.cli.common import SEQUENCE, with_allow_reuse
from osm_pipeline.cli.finishing import Afterwards, describe, opened, recorded_write
from osm_pipeline.cli.output import say
from osm_pipeline.errors import TryLater
from osm_pipeline.home import Home
from osm_pipeline.ingest.feed_fit import feed_of, retry_after_of
from osm_pipeline.ingest.polling import Poll
from osm_pipeline.interruption import is_interruption
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.sources.state import FeedState
from osm_pipeline.store.state_file import State, read_state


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
    well = True
    if follow:
        try:
            well = _follow(home, until, author, allow_reuse, afterwards)
        except (KeyboardInterrupt, Exception) as error:
            if not is_interruption(error):
                raise
            say("Stopped.")
    else:
        # This is the way out of a Retry-After that a server sent by mistake.
        if (state := read_state(home)) and state.position.feed:
            retry_after_of(home, state.position.feed).forget()
        _, well = _update_once(home, until, author, allow_reuse, afterwards, quiet=False)
    if not well:
        raise click.exceptions.Exit(1)


def _follow(home: Home, until: int | None, author: Author, allow_reuse: bool, afterwards: Afterwards) -> bool:
    """Returns only once `until` is reached, with whether every product is well."""
    complaint, first, poll = None, True, Poll()
    while True:
        home = Home(home.path)  # picks up edited settings
        poll.begin(home, read_state(home))
        try:
            state, well = _update_once(
                home, until, author, allow_reuse and first, afterwards, quiet=not first
            )
            position = state.position
            assert position.sequence is not None
            if until is not None and position.sequence >= until:
                return well
            newest = FeedState(position.sequence, position.feed_time)
            poll.found(home, state, feed_of(home, position, quick=True), newest)
            complaint = None
        except TryLater as error:
            if error.cause != complaint:
                say(f"Waiting: {error}", err=True)
            complaint = error.cause
            poll.failed(home, error)
        first = False
        poll.sleep(home)


def _update_once(
    home: Home, until: int | None, author: Author, allow_reuse: bool, afterwards: Afterwards, *, quiet: bool
) -> tuple[State, bool]:
    """The state reached, and whether every product is well."""
    from osm_pipeline.operations.catch_up import catch_up

    with opened(home) as (store, progress):
        well = True

        def on_applied(change_set: ChangeSet, last: int) -> None:
            say(describe(change_set))

        def finish() -> None:
            nonlocal well
            well = afterwards.run(store, progress)

        updated = catch_up(store, until, author, allow_reuse, on_applied, finish)
        state = read_state(home) or store.save_state()
    if not quiet and updated.head < updated.sequence:
        say(f"Warning: the feed's head is {updated.head}, behind the store's {updated.sequence}.", err=True)
    elif not quiet or updated.applied:
        rest = f"; the feed is at {updated.head}" if updated.head > updated.sequence else ", up to date"
        say(f"At sequence {updated.sequence}{rest}.")
    return state, well
