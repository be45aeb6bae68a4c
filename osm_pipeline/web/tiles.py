"""The tiles as XYZ, with their TileJSON and style."""

import gzip
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from osm_pipeline.config.home import VECTOR_TILES
from osm_pipeline.errors import PipelineError
from osm_pipeline.products.refresh.tile_expiry import MAX_ZOOM
from osm_pipeline.products.sea.tiles import has_sea, sea_tile
from osm_pipeline.products.tiles import grid, mbtiles
from osm_pipeline.products.tiles.tile_file import Damaged, TileFile
from osm_pipeline.web.map_style import map_style
from osm_pipeline.web.rendering import base_url, home_of, published, whole_number


def tile(request: Request) -> Response:
    z, x, y = _address(request)
    (tile_id,) = grid.tile_ids(z, np.array([x]), np.array([y])).tolist()
    with _opened(request) as file:
        return _answer(request, file.read([tile_id]).get(tile_id))


def sea(request: Request) -> Response:
    address = _address(request)
    with published(request) as db:
        return _answer(request, sea_tile(db, *address) if has_sea(db) else None)


def tilejson(request: Request) -> Response:
    return JSONResponse(_tilejson(request))


def style(request: Request) -> Response:
    """With no tiles it is a plain background, on which the page still draws changes."""
    described = sea_url = None
    with suppress(HTTPException):
        described = _tilejson(request)
    with suppress(PipelineError), published(request) as db:
        sea_url = f"{base_url(request)}/sea/{{z}}/{{x}}/{{y}}.pbf" if has_sea(db) else None
    return JSONResponse(map_style(described, sea_url))


def _address(request: Request) -> tuple[int, int, int]:
    z, x, y = (whole_number(request.path_params[name]) for name in "zxy")
    if z > MAX_ZOOM or max(x, y) >= 1 << z:
        raise HTTPException(404, f"There is no tile {z}/{x}/{y} in the grid.")
    return z, x, y


def _answer(request: Request, data: bytes | None) -> Response:
    """204 where there is nothing to draw."""
    if not data:
        return Response(status_code=204)
    headers = {"etag": f'W/"{hashlib.sha256(data).hexdigest()[:24]}"', "vary": "Accept-Encoding"}
    if headers["etag"].removeprefix("W/") in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["content-encoding"] = "gzip"
    else:
        data = gzip.decompress(data)
    return Response(data, media_type="application/vnd.mapbox-vector-tile", headers=headers)


def _tilejson(request: Request) -> dict[str, Any]:
    with _opened(request) as file:
        metadata = file.metadata()
    folder = f"tilesets/{request.path_params['name']}" if "name" in request.path_params else "tiles"
    return {
        "tilejson": "3.0.0",
        "name": metadata["name"],
        "attribution": metadata["attribution"],
        "scheme": "xyz",
        "tiles": [f"{base_url(request)}/{folder}/{{z}}/{{x}}/{{y}}.pbf"],
        "minzoom": int(metadata["minzoom"]),
        "maxzoom": int(metadata["maxzoom"]),
        "bounds": json.loads(f"[{metadata['bounds']}]"),
        "center": json.loads(f"[{metadata['center']}]"),
        **json.loads(metadata["json"]),
    }


@contextmanager
def _opened(request: Request) -> Iterator[TileFile]:
    home, name = home_of(request), request.path_params.get("name", VECTOR_TILES)
    if name != VECTOR_TILES and not (name in home.settings.tilesets and home.settings.tilesets[name].enabled):
        raise HTTPException(404, f"There is no tileset {name!r}.")
    try:
        with mbtiles.opened(home.tileset_file(name)) as file:
            file.stamp()
            yield file
    except (Damaged, sqlite3.OperationalError):
        raise HTTPException(
            503, "The tiles are not there to read. `osm-pipeline refresh` builds them."
        ) from None
