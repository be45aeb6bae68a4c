"""The tiles as one PMTiles file, for a static web host."""

import json
import sqlite3
from pathlib import Path
from typing import Any

from pmtiles.convert import mbtiles_to_header_json
from pmtiles.tile import zxy_to_tileid
from pmtiles.writer import Writer

from osm_pipeline.config.home import VECTOR_TILES, Home
from osm_pipeline.errors import BadInput
from osm_pipeline.export.output_file import NOTICE, Exported, writing
from osm_pipeline.products.tiles import mbtiles
from osm_pipeline.products.tiles.tile_file import Damaged, TileFile

_E7 = 10**7  # The header counts in ten-millionths of a degree.
# Only the addresses are sorted; each tile's bytes are read when their turn comes.
_IN_ORDER = """
    SELECT tile_id(zoom_level, tile_column, (1 << zoom_level) - 1 - tile_row),
           zoom_level, tile_column, tile_row
    FROM tiles ORDER BY 1
"""
_TILE = "SELECT tile_data FROM tiles WHERE zoom_level = ? AND tile_column = ? AND tile_row = ?"


def export_pmtiles(home: Home, out: str | Path, tileset: str = VECTOR_TILES) -> Exported:
    """Works on a copy of the tiles, so that a refresh meanwhile neither shows nor waits."""
    home.tile_settings(tileset)
    if not (file := home.tileset_file(tileset)).exists():
        section = "tiles" if tileset == VECTOR_TILES else f"tilesets.{tileset}"
        raise BadInput(
            f"{home.path} has no tiles in {file.name}.",
            f"Run `osm-pipeline refresh`, with the setting {section}.enabled left on.",
        )
    try:
        with (
            writing(home, out) as temporary,
            mbtiles.snapshot(file, temporary.parent) as copy,
            mbtiles.opened(copy) as tiles,
        ):
            stamp, count = tiles.stamp(), tiles.count()
            if not count:
                raise BadInput(
                    "There is not one tile, and a PMTiles file cannot be empty.",
                    "Load an extract that has features at the tiles' zooms.",
                )
            _convert(tiles, temporary, stamp.change_set_id)
    except (Damaged, sqlite3.OperationalError):
        raise BadInput(
            f"Cannot read {file}.", "Run `osm-pipeline refresh --full` to build it again."
        ) from None
    return Exported(count, "tiles", stamp.change_set_id)


def _convert(tiles: TileFile, path: Path, change_set_id: int) -> None:
    source, described = tiles.connection, tiles.metadata()
    # The settings may name zooms at which nothing is drawn, but the header has only those with tiles.
    lowest, highest = source.execute("SELECT min(zoom_level), max(zoom_level) FROM tiles").fetchone()
    header = _header(described, lowest, highest)
    layers = [
        {**layer, "minzoom": max(layer["minzoom"], lowest), "maxzoom": min(layer["maxzoom"], highest)}
        for layer in json.loads(described["json"])["vector_layers"]
        if layer["minzoom"] <= highest
    ]
    metadata = {
        **{name: described[name] for name in ("name", "type", "attribution")},
        **json.loads(described["json"]),
        "vector_layers": layers,
        "description": NOTICE,
        "osm_pipeline": {"change_set_id": change_set_id},
    }
    source.create_function("tile_id", 3, zxy_to_tileid, deterministic=True)
    with path.open("wb") as file:
        writer = Writer(file)  # type: ignore[no-untyped-call]
        for tile_id, *address in source.execute(_IN_ORDER):
            (data,) = source.execute(_TILE, address).fetchone()
            writer.write_tile(tile_id, data)  # type: ignore[no-untyped-call]
        writer.finalize(header, metadata)  # type: ignore[no-untyped-call]


def _header(described: dict[str, str], lowest: int, highest: int) -> dict[str, Any]:
    header: dict[str, Any] = mbtiles_to_header_json(described)[0]  # type: ignore[no-untyped-call]
    header["center_zoom"] = min(max(header["center_zoom"], lowest), highest)
    # The library truncates, which can leave the outermost feature outside the bounds.
    west, south, east, north = (round(float(each) * _E7) for each in described["bounds"].split(","))
    for axis, low, high, limit in (("lon", west, east, 180 * _E7), ("lat", south, north, 90 * _E7)):
        room = int(low == high)  # Bounds must enclose an area, even around a single point.
        header[f"min_{axis}_e7"], header[f"max_{axis}_e7"] = max(low - room, -limit), min(high + room, limit)
    centre = (round(float(each) * _E7) for each in described["center"].split(",")[:2])
    header["center_lon_e7"], header["center_lat_e7"] = centre
    return header
