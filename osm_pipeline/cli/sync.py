"""The `sync` command."""

from typing import Any

import click

from osm_pipeline.cli.event_printer import Printer
from osm_pipeline.cli.formatting import print_json, say
from osm_pipeline.cli.options import as_json, with_home
from osm_pipeline.config.home import Home

_FROM_SETTINGS = "\0"


@click.command(context_settings={"allow_extra_args": True})
@click.argument("url", required=False)
@click.option(
    "--delta",
    metavar="[LOCATION]",
    is_flag=False,
    flag_value=_FROM_SETTINGS,
    help="Write Delta tables in this folder or bucket.  [default: the setting delta.location]",
)
@click.option(
    "--name", metavar="REGION", help="Its name in the Delta tables.  [default: the setting delta.name]"
)
@click.option(
    "--class", "classes", metavar="NAME", multiple=True, help="Add a class, with its typed columns."
)
@click.option("--table", "tables", metavar="NAME", multiple=True, help="Add a product, or fact_feature.")
@click.option(
    "--schema", help="Where the tables are in PostGIS.  [default: the setting postgis.schema, else osm]"
)
@click.option("--full", is_flag=True, help="Copy every row again, even over those of another store or home.")
@click.option(
    "--remove", is_flag=True, help="Take the region out of the Delta tables, or out of those named."
)
@as_json
@with_home
def sync(home: Home, as_json: bool, delta: str | None, **options: Any) -> None:
    """Bring tables in PostGIS or in Delta Lake up to the published change set.

    URL is postgresql://USER@HOST:PORT/DATABASE, and defaults to the setting postgis.url. Put the password in
    PGPASSWORD or ~/.pgpass. The first run copies the features, or what --class and --table name. Later runs
    send the changes to all the tables of earlier runs.

    With --delta, any number of regions share one table of features, and each also sends its change records.

    \b
    Examples:
      osm-pipeline sync --delta s3://maps/osm --name monaco --table area_stats
      osm-pipeline sync postgresql://osm@localhost/gis --class building --table area_stats
    """
    if click.get_current_context().args:  # click's own message would repeat a password
        raise click.UsageError("Give one URL at most. Repeat --class or --table for each name.")
    with Printer(home, as_json=as_json) as printer:
        result = printer.pipeline.sync(
            delta=delta == _FROM_SETTINGS or (False if delta is None else delta), **options
        )
    for warning in result.warnings:
        say(f"Warning: {warning}", err=True)
    if as_json:
        print_json(result)
        return
    for table in result.tables:
        say(f"{result.schema}.{table.name}: {table.describe()}.")
    if options["remove"]:
        return
    sequence = "" if result.sequence is None else f" (sequence {result.sequence})"
    say(f"{result.schema} in {result.database} is at change set {result.change_set_id}{sequence}.")
