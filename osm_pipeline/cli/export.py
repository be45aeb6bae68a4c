"""The `export` command."""

import re
from typing import TYPE_CHECKING, Any

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import SEQUENCE, with_home
from osm_pipeline.config.home import VECTOR_TILES, Home

if TYPE_CHECKING:
    from osm_pipeline.export.output_file import Exported


_POINTS = ("change_set", "sequence", "as_of", "source_time")
_SELECTION = ("classes", "bbox", "table")
_OPTIONS_OF = {
    "geoparquet": (*_POINTS, *_SELECTION, "since"),
    "geopackage": (*_POINTS, *_SELECTION),
    "pbf": ("classes", "bbox"),
    "osc": ("since",),
    "pmtiles": ("tileset",),
    "expiry": (*_POINTS, "since", "from_sequence", "zoom", "tileset"),
    "openlineage": (*_POINTS, "since"),
}


def _zooms(context: click.Context, option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", text)
    if not found or not (zooms := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise click.BadParameter("write one zoom, such as 14, or a range, such as 10-16.")
    return zooms


def _since(context: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    if text is None or "/" in text:
        return text
    if not re.fullmatch("[0-9]{1,18}", text):
        raise click.BadParameter("give the id of a change set, or 0.")
    return int(text)


@click.command()
@click.argument("kind", metavar="FORMAT", type=click.Choice(list(_OPTIONS_OF)))
@click.argument("out", required=False)
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Only this class. May be repeated.")
@click.option("--bbox", metavar="W,S,E,N", help="Only the features that meet this box, each of them whole.")
@click.option("--table", metavar="NAME", help="This product, in place of the features.")
@click.option("--change-set", type=click.IntRange(1), metavar="ID", help="End at this change set.")
@click.option("--sequence", type=SEQUENCE, metavar="N", help="End at this sequence.")
@click.option("--as-of", metavar="TIME", help="End at this time on the store's clock.")
@click.option("--source-time", metavar="TIME", help="End at this time on the feed's clock.")
@click.option(
    "--since",
    callback=_since,
    metavar="ID",
    help="Only what came after this change set. osc also takes a cursor.",
)
@click.option("--from-sequence", type=SEQUENCE, metavar="N", help="expiry: start with this sequence.")
@click.option("--zoom", callback=_zooms, metavar="Z[-Z]", help="expiry: the zooms.  [default: the tiles']")
@click.option("--tileset", metavar="NAME", help="pmtiles and expiry: which tiles.  [default: vector_tiles]")
@with_home
def export(home: Home, kind: str, out: str | None, **options: Any) -> None:
    """Write the data or its changes to a file for other tools.

    \b
    FORMAT is one of:
      geoparquet   the features; with --since, their net changes, with tombstones
      geopackage   the features, with a layer for each class and geometry type
      pbf          the OSM elements, corrections included
      osc          the OSM elements that changed after --since
      pmtiles      the vector tiles, or a tileset
      expiry       z/x/y lines of stale tiles; with no start, those of one change set
      openlineage  JSON events, one a line; with no OUT, sent to the configured endpoint

    OUT is a file, or an object such as s3://BUCKET/KEY. Unless told where to end, an export ends at the
    newest published change set.

    \b
    Example:
      osm-pipeline export geoparquet features.parquet
      osm-pipeline export geoparquet changes.parquet --since 4 --change-set 9
      osm-pipeline export geopackage roads.gpkg --class highway --bbox 1.5,42.4,1.6,42.6
      osm-pipeline export expiry stale.txt --from-sequence 3 --sequence 5 --zoom 12-16
    """
    for name, value in options.items():
        if value not in (None, ()) and name not in _OPTIONS_OF[kind]:
            flag = "class" if name == "classes" else name.replace("_", "-")
            raise click.UsageError(f"--{flag} does not apply to {kind}. Leave it out.")
    if isinstance(options["since"], str) and kind != "osc":
        raise click.UsageError(f"--since takes the id of a change set for {kind}, and a cursor only for osc.")
    done = _run(home, kind, out, options)
    if done.warning:
        say(f"Warning: {done.warning}", err=True)
    what = f"{done.count:,} {done.unit}, up to change set {done.change_set_id}"
    say(f"Wrote {out}: {what}." if out else f"Sent {what}.")
    if done.cursor:
        say(f"For the changes after this, give `export osc` --since {done.cursor}")


def _run(home: Home, kind: str, out: str | None, options: dict[str, Any]) -> "Exported":
    from osm_pipeline.export.history_range import HistoryPoint
    from osm_pipeline.export.output_file import check_name, destination
    from osm_pipeline.export.selection import Selection

    if out is not None:
        check_name(destination(home, out).name, kind)
    selection = Selection(**{name: options[name] for name in _SELECTION})
    point, since = HistoryPoint(**{name: options[name] for name in _POINTS}), options["since"]
    if kind == "openlineage":
        from osm_pipeline.export.openlineage import export_openlineage

        return export_openlineage(home, out, point, since or 0)
    if out is None:
        raise click.UsageError("Missing argument 'OUT': the file to write.")
    if kind == "geoparquet":
        from osm_pipeline.export.geoparquet import export_geoparquet

        return export_geoparquet(home, out, point, since, selection)
    if kind == "geopackage":
        from osm_pipeline.export.geopackage import export_geopackage

        return export_geopackage(home, out, point, selection)
    if kind == "pbf":
        from osm_pipeline.export.osm_files import export_pbf

        return export_pbf(home, out, selection)
    if kind == "osc":
        from osm_pipeline.export.osm_files import export_osc

        if since is None:
            raise click.UsageError("Missing option '--since': the last change set that the reader has.")
        return export_osc(home, out, since)
    tileset = options["tileset"] or VECTOR_TILES
    if kind == "expiry":
        from osm_pipeline.export.expiry import export_expiry

        return export_expiry(home, out, point, since, options["from_sequence"], options["zoom"], tileset)
    from osm_pipeline.export.pmtiles import export_pmtiles

    return export_pmtiles(home, out, tileset)
