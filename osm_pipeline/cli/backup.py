"""The `backup` and `restore` commands."""

from typing import Any

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import no_publish, no_refresh, with_home, with_pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.pipeline import Pipeline


@click.command()
@click.argument("destination", metavar="DEST")
@click.option(
    "--keep", type=click.IntRange(1), help="Write a dated backup inside DEST, and keep the newest so many."
)
@with_home
def backup(home: Home, **options: Any) -> None:
    """Write a verified copy of the store and its configuration.

    DEST is a folder, or an object such as s3://BUCKET/KEY. It is safe while the service runs.

    \b
    Example:
      osm-pipeline backup /mnt/backups/osm --keep 7
    """
    made = Pipeline(home.path).backup(**options)
    say(
        f"Backed up sequence {made.sequence} (change set {made.change_set_id}) "
        f"to {made.path}, and verified it."
    )


@click.command()
@click.argument("source")
@click.option(
    "--force", is_flag=True, help="Replace an existing store, which is moved to backups/ in the home."
)
@no_refresh
@no_publish
@with_pipeline
def restore(pipeline: Pipeline, **options: Any) -> None:
    """Verify a backup, put it in place and rebuild the products.

    SOURCE is a folder or object that `backup` wrote, or a store's own file, such as the published copy.

    \b
    Example:
      osm-pipeline restore /mnt/backups/osm/20260101T030000.000000Z
    """
    pipeline.restore(**options)
