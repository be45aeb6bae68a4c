"""Commands that change the store."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from osm_pipeline._util.addresses import DEFAULT_MAP_PORT, LOOPBACK, Host
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import (
    SEQUENCE,
    given_home,
    host_option,
    no_publish,
    place_in_feed,
    recorded_write,
    with_allow_reuse,
    with_pipeline,
    with_region,
)
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.pipeline import Pipeline


@click.command()
@click.argument("extract")
@place_in_feed
@with_region
@click.option(
    "--history-from", metavar="DATE", help="For a full-history file: begin with the state at this date."
)
@click.option("--every", metavar="STEP", help="The history's steps, such as 1d or 1mo.  [default: 7d]")
@recorded_write
def load(pipeline: Pipeline, **options: Any) -> None:
    """Load an extract, or reload and record the differences.

    EXTRACT is the path or URL of an .osm.pbf or OSM XML file.

    \b
    Example:
      osm-pipeline load https://download.geofabrik.de/europe/monaco-latest.osm.pbf
      osm-pipeline load andorra-latest.osm.pbf --region 1.49,42.49,1.55,42.52
      osm-pipeline load andorra.osh.pbf --history-from 2008-01-01 --every 1mo
    """
    result = pipeline.load(**options)
    if options["history_from"]:
        say(
            f"The history since {result.change_sets[0].source_time:%Y-%m-%d} is in "
            f"{len(result.change_sets):,} change sets."
        )
    if not result.feed:
        say("  The extract names no feed. To follow one: `osm-pipeline switch-feed FEED`.")


@click.command()
@click.option("--until", type=SEQUENCE, help="Stop after this sequence.")
@click.option("--follow", is_flag=True, help="Keep running, and apply new sequences as they appear.")
@host_option("With --follow, offer /healthz and /metrics here.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="P", help="Likewise, on this port.  [default: 3001]"
)
@with_allow_reuse
@recorded_write
def update(pipeline: Pipeline, host: Host | None, port: int | None, **options: Any) -> None:
    """Apply the feed's pending sequences in order.

    It listens on no port, unless --host or --port is given.

    \b
    Example:
      osm-pipeline update --follow
      osm-pipeline update --follow --host 0.0.0.0 --port 3001
    """
    is_listening = host or port is not None
    if is_listening and not options["follow"]:
        raise UsageError(
            "--host and --port need --follow.", "Add it, or get the metrics from `osm-pipeline serve`."
        )
    home = Home.at(given_home(click.get_current_context().params["home"]))
    try:
        with _probes(home, host or LOOPBACK, port) if is_listening else nullcontext():
            pipeline.update(**options)
    except (KeyboardInterrupt, Exception) as error:
        if not (options["follow"] and is_interruption(error)):
            raise
        say("Stopped.")
        raise click.exceptions.Exit(0) from None


@contextmanager
def _probes(home: Home, host: Host, port: int | None) -> Iterator[None]:
    """A scraper could not find a port that was chosen by chance, so a taken one is an error."""
    from osm_pipeline.web.probes import serving_probes

    with (
        host.listen(DEFAULT_MAP_PORT if port is None else port, "--port") as listener,
        serving_probes(home, host, listener),
    ):
        say(f"/healthz and /metrics are at {host.local_url(listener.getsockname()[1])}")
        yield


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--sequence", type=SEQUENCE, help="Apply it as this sequence of the feed.")
@click.option("--reason", type=click.Choice(["correction", "survey"]), help="Apply it as a local fix.")
@with_allow_reuse
@recorded_write
def apply(pipeline: Pipeline, **options: Any) -> None:
    """Apply one change file, as a sequence or a local fix.

    \b
    Example:
      osm-pipeline apply 048.osc.gz --sequence 3048
      osm-pipeline apply fix.osc --reason correction --actor survey-team --note "Wrong name"
    """
    if not pipeline.apply(**options).change_sets:
        say(f"Sequence {options['sequence']} is already applied; skipped.")


@click.command()
@recorded_write
def reclassify(pipeline: Pipeline, **options: Any) -> None:
    """Apply a changed mapping to the stored elements.

    \b
    Example:
      osm-pipeline reclassify --note "Split shops from amenities"
    """
    pipeline.reclassify(**options)


@click.command("switch-feed")
@click.argument("feed")
@click.option(
    "--sequence", type=SEQUENCE, help="The store's place in the new feed.  [default: found by time]"
)
@recorded_write
def switch_feed(pipeline: Pipeline, **options: Any) -> None:
    """Follow another feed from now on.

    \b
    Example:
      osm-pipeline switch-feed https://download.openstreetmap.fr/replication/europe/monaco/minute
    """
    pipeline.switch_feed(**options)


@click.command()
@recorded_write
def prune(pipeline: Pipeline, **options: Any) -> None:
    """Drop old rows' contents now, by history.keep_days.

    \b
    Example:
      osm-pipeline prune
    """
    if not pipeline.prune(**options).change_sets:
        say("Nothing is old enough, or a product has yet to see it.")


@click.command()
@click.option("--full", is_flag=True, help="Rebuild whole, whatever changed.")
@click.option("--product", multiple=True, help="Only this product. May be repeated.")
@no_publish
@with_pipeline
def refresh(pipeline: Pipeline, **options: Any) -> None:
    """Bring the products and the readers' copy up to date.

    \b
    Example:
      osm-pipeline refresh --full --product vector_tiles
    """
    result = pipeline.refresh(**options)
    if not result.failures:
        say(f"Refreshed to change set {result.change_set_id}.")
