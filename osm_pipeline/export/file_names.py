"""Refuses a file name from which other programs would expect another format."""

from osm_pipeline.errors import UsageError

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
