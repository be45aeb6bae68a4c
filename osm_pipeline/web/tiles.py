"""The tiles as XYZ, with their TileJSON and style."""

import gzip
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from osm_pipeline.products.refresh.tile_expiry import MAX_ZOOM
from osm_pipeline.products.tiles import grid, mbtiles
from osm_pipeline.web.map_style import map_style
from osm_pipeline.web.rendering import base_url, home_of, whole_number


def tile(request: Request) -> Response:
    """204 where there is nothing to draw."""
    z, x, y = (whole_number(request.path_params[name]) for name in "zxy")
    if z > MAX_ZOOM or max(x, y) >= 1 << z:
        raise HTTPException(404, f"There is no tile {z}/{x}/{y} in the grid.")
    (tile_id,) = grid.tile_ids(z, np.array([x]), np.array([y])).tolist()
    with _opened(request) as file:
        data = file.read([tile_id]).get(tile_id)
    if not data:
        return Response(status_code=204)
    headers = {"etag": f'W/"{hashlib.sha256(data).hexdigest()[:24]}"', "vary": "Accept-Encoding"}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["content-encoding"] = "gzip"
    else:
        data = gzip.decompress(data)
    return Response(data, media_type="application/vnd.mapbox-vector-tile", headers=headers)


def tilejson(request: Request) -> Response:
    return JSONResponse(_tilejson(request))


def style(request: Request) -> Response:
    """With no tiles it is a plain background, on which the page still draws changes."""
    try:
        return JSONResponse(map_style(_tilejson(request)))
    except HTTPException:
        return JSONResponse(map_style(None))


def _tilejson(request: Request) -> dict[str, Any]:
    with _opened(request) as file:
        metadata = dict(file.connection.execute("SELECT name, value FROM metadata"))
    return {
        "tilejson": "3.0.0",
        "name": metadata["name"],
        "attribution": metadata["attribution"],
        "scheme": "xyz",
        "tiles": [f"{base_url(request)}/tiles/{{z}}/{{x}}/{{y}}.pbf"],
        "minzoom": int(metadata["minzoom"]),
        "maxzoom": int(metadata["maxzoom"]),
        "bounds": json.loads(f"[{metadata['bounds']}]"),
        "center": json.loads(f"[{metadata['center']}]"),
        **json.loads(metadata["json"]),
    }


@contextmanager
def _opened(request: Request) -> Iterator[mbtiles.TileFile]:
    try:
        with mbtiles.opened(home_of(request).tiles_file) as file:
            file.stamp()
            yield file
    except (mbtiles.Damaged, sqlite3.OperationalError):
        raise HTTPException(
            503, "The tiles are not there to read. `osm-pipeline refresh` builds them."
        ) from None
