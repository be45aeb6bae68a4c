"""What every export shares: a fitting name, a safe place to write, the licence notice, and its result."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from osm_pipeline._util.files import atomic_write, work_folder, writing_in
from osm_pipeline._util.object_storage import ObjectUrl, chunks_of, path_or_url
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.inputs.tables import credits_for
from osm_pipeline.store.database import Database

NOTICE = (
    "Map data © OpenStreetMap contributors, under the Open Database License 1.0 (ODbL): "
    "https://www.openstreetmap.org/copyright"
)
_ENDINGS = {
    "geoparquet": (".parquet", ".geoparquet", ".parq", ".pq"),
    "geopackage": (".gpkg",),
    "pbf": (".osm.pbf", ".pbf"),
    "osc": (".osc", ".osc.gz"),
    "pmtiles": (".pmtiles",),
    "expiry": (".txt", ".csv"),
    "openlineage": (".jsonl", ".ndjson", ".json", ".txt"),
}
_KNOWN_BY_NAME = ("geopackage", "pbf", "osc")  # their readers go by the ending
_FOREIGN = (
    *(".geojson", ".geojsonl", ".shp", ".fgb", ".gml", ".kml", ".gpx", ".mbtiles", ".mvt", ".osm", ".o5m"),
    *(".opl", ".xml", ".tsv", ".xlsx", ".arrow", ".feather", ".duckdb", ".sqlite", ".db"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"),
)


@dataclass(frozen=True)
class Exported:
    count: int
    unit: str
    change_set_id: int  # the last one that it covers
    warning: str | None = None
    cursor: str | None = None  # from which `export osc` can go on


def destination(home: Home, out: str | Path) -> Path | ObjectUrl:
    """Raises UsageError unless an export may be written there."""
    place = path_or_url(out)
    if isinstance(place, ObjectUrl):
        if not place.key or str(out).endswith("/"):
            raise UsageError(f"{out} names no object.", "Add a file name to it.")
        return place
    is_device = place.absolute().is_relative_to("/dev") and not place.absolute().is_relative_to("/dev/shm")
    if str(place) == "-" or is_device or (place.exists() and not place.is_file()):
        raise UsageError(f"{place} is not a plain file.", "Give the name of a file to write.")
    in_feed = home.outgoing_folder and place.resolve().is_relative_to(home.outgoing_folder)
    if home.owns(place) or (in_feed and place.name.endswith(("state.txt", ".osc.gz"))):
        raise UsageError(f"{place} is one of the store's own files.", "Give another name.")
    return place


@contextmanager
def writing(home: Home, out: str | Path) -> Iterator[Path]:
    """Yields a local path to write, which replaces the file or object `out` only if all goes well."""
    place = destination(home, out)
    if isinstance(place, ObjectUrl):
        _ = place.store  # a missing extra fails here, before any work
        # Not in the home, where a reader may have no right to write.
        with writing_in(folder := Path(tempfile.gettempdir())), work_folder(folder, "export") as work:
            (temporary := work / "export.part").touch()
            yield temporary
            place.upload(chunks_of(temporary), temporary.stat().st_size)
        return
    target = place.resolve()
    with writing_in(target.parent), atomic_write(target) as temporary:
        temporary.touch()  # an unwritable folder fails here, before any work
        yield temporary


def check_name(name: str, kind: str) -> None:
    """An ending that says nothing, or none, will do for a format whose readers ignore it."""
    lower, own = name.lower(), _ENDINGS[kind]
    if lower.endswith(own):
        return
    remedy = f"End the name in {own[0]}"
    if other := next((each for each, endings in _ENDINGS.items() if lower.endswith(endings)), None):
        is_telling = not lower.endswith((".txt", ".csv", ".json"))
        remedy += f", or use `export {other}`" if is_telling else ""
    if other or lower.endswith(_FOREIGN) or kind in _KNOWN_BY_NAME:
        raise UsageError(f"The name {name} does not fit the format {kind}.", f"{remedy}.")


def notice_for(db: Database, table: str | None) -> str:
    """With the credit of each input that the table is, or is made from."""
    return "\n".join([NOTICE, *credits_for(db, (table or "").lower())])
