"""Commands that change the store."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from osm_pipeline.cli.common import SEQUENCE, place_in_feed, progress_bars, with_allow_reuse, with_home
from osm_pipeline.cli.finishing import Afterwards, describe, opened, recorded_write, report_refreshes
from osm_pipeline.cli.output import say
from osm_pipeline.errors import UsageError
from osm_pipeline.home import Home
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.store.live import open_store

if TYPE_CHECKING:
    from osm_pipeline.ingest.apply import LocalReason


@click.command()
@click.argument("extract")
@place_in_feed
@recorded_write
def load(
    home: Home, extract: str, feed: str | None, sequence: int | None, author: Author, afterwards: Afterwards
) -> None:
    """Load an extract, or reload and record the differences.

    EXTRACT is the path or URL of an .osm.pbf or OSM XML file.

    \b
    Example:
      osm-pipeline load https://download.geofabrik.de/europe/monaco-latest.osm.pbf
    """
    from osm_pipeline.ingest.load import load as load_extract

    with progress_bars() as progress:
        loaded = load_extract(home, extract, feed=feed, sequence=sequence, author=author, progress=progress)
        say(describe(loaded))
        if loaded.problems_total:
            say(f"  {loaded.problems_total:,} elements cannot be built whole; see feature_problem.")
        with open_store(home) as store:
            if not store.position().feed:
                say("  The extract names no feed. To follow one: `osm-pipeline switch-feed FEED`.")
            afterwards.run_or_exit(store, progress)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--sequence", type=SEQUENCE, help="Apply it as this sequence of the feed.")
@click.option("--reason", type=click.Choice(["correction", "survey"]), help="Apply it as a local fix.")
@with_allow_reuse
@recorded_write
def apply(
    home: Home,
    file: Path,
    sequence: int | None,
    reason: "LocalReason | None",
    allow_reuse: bool,
    author: Author,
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
    with opened(home) as (store, progress):
        change_set: ChangeSet | None = None
        if reason:
            change_set = apply_correction(store, file, reason, author)
        elif sequence is not None:
            change_set = apply_file(store, file, sequence, author, allow_reuse)
        say(describe(change_set) if change_set else f"Sequence {sequence} is already applied; skipped.")
        afterwards.run_or_exit(store, progress)


@click.command()
@recorded_write
def reclassify(home: Home, author: Author, afterwards: Afterwards) -> None:
    """Apply a changed mapping to the stored elements.

    \b
    Example:
      osm-pipeline reclassify --note "Split shops from amenities"
    """
    from osm_pipeline.ingest.reclassify import reclassify as rebuild

    with progress_bars() as progress, open_store(home) as store:
        say(describe(rebuild(store, author, progress)))
        afterwards.run_or_exit(store, progress)


@click.command("switch-feed")
@click.argument("feed")
@click.option(
    "--sequence", type=SEQUENCE, help="The store's place in the new feed.  [default: found by time]"
)
@recorded_write
def switch_feed(home: Home, feed: str, sequence: int | None, author: Author, afterwards: Afterwards) -> None:
    """Follow another feed from now on.

    \b
    Example:
      osm-pipeline switch-feed https://download.openstreetmap.fr/replication/europe/monaco/minute
    """
    from osm_pipeline.ingest.switch_feed import switch_feed as switch

    with opened(home) as (store, progress):
        say(describe(switch(store, feed, sequence, author)))
        afterwards.run_or_exit(store, progress)


@click.command()
@recorded_write
def prune(home: Home, author: Author, afterwards: Afterwards) -> None:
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
    with opened(home) as (store, progress):
        pruned = prune_history(store, author)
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

    with opened(home) as (store, progress):
        finished = finish(
            store, publish=not no_publish, full=full, products=products or None, progress=progress
        )
        report_refreshes(store, finished.refreshed)
        if finished.failures:
            raise click.exceptions.Exit(1)
        say(f"Refreshed to change set {store.position().change_set_id}.")
