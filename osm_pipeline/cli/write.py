"""Commands that change the store."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from osm_pipeline.cli.common import SEQUENCE, progress_bars, with_actor, with_home
from osm_pipeline.cli.finishing import Afterwards, describe, report_refreshes, with_afterwards
from osm_pipeline.cli.output import say
from osm_pipeline.errors import TryLater, UsageError
from osm_pipeline.home import Home
from osm_pipeline.interruption import is_interruption
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.store.live import open_store

if TYPE_CHECKING:
    from osm_pipeline.ingest.apply import LocalReason

_allow_reuse = click.option(
    "--allow-reuse",
    is_flag=True,
    help="Let the next sequence reuse a deleted id, on the record. Needs --actor.",
)


@click.command()
@click.argument("extract")
@click.option("--feed", help="Folder or URL of the replication feed.  [default: the extract's header]")
@click.option("--sequence", type=SEQUENCE, help="The sequence that the extract is current to.")
@with_actor
@with_afterwards
@with_home
def load(
    home: Home,
    extract: str,
    feed: str | None,
    sequence: int | None,
    actor: str | None,
    note: str | None,
    afterwards: Afterwards,
) -> None:
    """Load an extract, or reload and record the differences.

    EXTRACT is the path or URL of an .osm.pbf or OSM XML file.

    \b
    Example:
      osm-pipeline load https://download.geofabrik.de/europe/monaco-latest.osm.pbf
    """
    from osm_pipeline.ingest.load import load as load_extract

    with progress_bars() as progress:
        author = Author(actor, note)
        loaded = load_extract(home, extract, feed=feed, sequence=sequence, author=author, progress=progress)
        say(describe(loaded))
        if loaded.problems_total:
            say(f"  {loaded.problems_total:,} elements cannot be built whole; see feature_problem.")
        with open_store(home) as store:
            if not store.position().feed:
                say("  The extract names no feed. To follow one: `osm-pipeline switch-feed FEED`.")
            afterwards.run_or_exit(store, progress)


@click.command()
@click.option("--until", type=SEQUENCE, help="Stop after this sequence.")
@click.option("--follow", is_flag=True, help="Keep running, and apply new sequences as they appear.")
@_allow_reuse
@with_actor
@with_afterwards
@with_home
def update(
    home: Home,
    until: int | None,
    follow: bool,
    allow_reuse: bool,
    actor: str | None,
    note: str | None,
    afterwards: Afterwards,
) -> None:
    """Apply the feed's pending sequences in order.

    \b
    Example:
      osm-pipeline update --follow
    """
    author = Author(actor, note)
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


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--sequence", type=SEQUENCE, help="Apply it as this sequence of the feed.")
@click.option("--reason", type=click.Choice(["correction", "survey"]), help="Apply it as a local fix.")
@_allow_reuse
@with_actor
@with_afterwards
@with_home
def apply(
    home: Home,
    file: Path,
    sequence: int | None,
    reason: "LocalReason | None",
    allow_reuse: bool,
    actor: str | None,
    note: str | None,
    afterwards: Afterwards,
) -> None:
    """Apply one change file, as a sequence or a local fix.

    \b
    Example:
      osm-pipeline apply 048.osc.gz --sequence 3048
      osm-pipeline apply fix.osc --reason correction --actor survey-team --note "Wrong name"
    """
    from osm_pipeline.ingest.apply import apply_correction, apply_file

    if (sequence is None) == (reason is None):
        raise UsageError(
            "A change file is either a sequence of the feed or a local fix.",
            "Give one of --sequence and --reason.",
        )
    with progress_bars() as progress, open_store(home) as store:
        change_set: ChangeSet | None = None
        if reason:
            change_set = apply_correction(store, file, reason, Author(actor, note))
        elif sequence is not None:
            change_set = apply_file(store, file, sequence, Author(actor, note), allow_reuse)
        say(describe(change_set) if change_set else f"Sequence {sequence} is already applied; skipped.")
        afterwards.run_or_exit(store, progress)


@click.command()
@with_actor
@with_afterwards
@with_home
def reclassify(home: Home, actor: str | None, note: str | None, afterwards: Afterwards) -> None:
    """Apply a changed mapping to the stored elements.

    \b
    Example:
      osm-pipeline reclassify --note "Split shops from amenities"
    """
    from osm_pipeline.ingest.reclassify import reclassify as rebuild

    with progress_bars() as progress, open_store(home) as store:
        say(describe(rebuild(store, Author(actor, note), progress)))
        afterwards.run_or_exit(store, progress)


@click.command("switch-feed")
@click.argument("feed")
@click.option(
    "--sequence", type=SEQUENCE, help="The store's place in the new feed.  [default: found by time]"
)
@with_actor
@with_afterwards
@with_home
def switch_feed(
    home: Home, feed: str, sequence: int | None, actor: str | None, note: str | None, afterwards: Afterwards
) -> None:
    """Follow another feed from now on.

    \b
    Example:
      osm-pipeline switch-feed https://download.openstreetmap.fr/replication/europe/monaco/minute
    """
    from osm_pipeline.ingest.switch_feed import switch_feed as switch

    with progress_bars() as progress, open_store(home) as store:
        say(describe(switch(store, feed, sequence, Author(actor, note))))
        afterwards.run_or_exit(store, progress)


@click.command()
@with_actor
@with_afterwards
@with_home
def prune(home: Home, actor: str | None, note: str | None, afterwards: Afterwards) -> None:
    """Drop old rows' contents now, by history.keep_days.

    \b
    Example:
      osm-pipeline prune
    """
    from osm_pipeline.lineage.retention import prune as prune_history

    if home.settings.history.keep_days is None:
        raise UsageError(
            "History is kept for ever.", f"Set keep_days under [history] in {home.settings_file}."
        )
    with progress_bars() as progress, open_store(home) as store:
        pruned = prune_history(store, Author(actor, note))
        say(f"{pruned.note}." if pruned else "Nothing is old enough, or a product has yet to see it.")
        afterwards.run_or_exit(store, progress)


@click.command()
@click.option("--full", is_flag=True, help="Rebuild whole, whatever changed.")
@click.option("--product", "products", multiple=True, help="Only this product. May be repeated.")
@click.option("--no-publish", is_flag=True, help="Leave the readers' copy as it is.")
@with_home
def refresh(home: Home, full: bool, products: tuple[str, ...], no_publish: bool) -> None:
    """Bring the products and the readers' copy up to date.

    \b
    Example:
      osm-pipeline refresh --full --product vector_tiles
    """
    from osm_pipeline.operations.finish import finish

    with progress_bars() as progress, open_store(home) as store:
        finished = finish(
            store, publish=not no_publish, full=full, products=products or None, progress=progress
        )
        report_refreshes(store, finished.refreshed)
        if finished.failures:
            raise click.exceptions.Exit(1)
        say(f"Refreshed to change set {store.position().change_set_id}.")
