"""A small PNG of where a change fell, and of the tiles that it refreshed."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw

from osm_pipeline._util.arrays import Floats, Objects, to_numpy
from osm_pipeline.products.tiles import grid
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

WIDTH, HEIGHT = 400, 260
PAPER, TILE, TILE_EDGE, SURROUNDINGS, ADDED, CHANGED, REMOVED = range(7)
_PALETTE = bytes.fromhex("f8f7f4 dbe9fb 6f9fdc b4b4b4 1a8a3c e07b00 d11f2f")
_INK = {"created": ADDED, "restored": ADDED, "modified": CHANGED, "deleted": REMOVED}
_MOST_CHANGES, _MOST_SURROUNDINGS, _MOST_CONSIDERED = 2000, 400, 4000
_NARROWEST = 1 / 60_000  # of the equator: some streets

_CHANGES = f"""
    SELECT action, box.west, box.south, box.east, box.north
    FROM (SELECT action, unnest([old_bbox, new_bbox]) AS box
          FROM (FROM feature_change WHERE change_set_id BETWEEN ? AND ? LIMIT {_MOST_CHANGES}))
    WHERE box IS NOT NULL
"""


def picture_of(
    store: Store, first: int, last: int, tile_runs: Sequence[Mapping[str, int]] = ()
) -> str | None:
    """Markdown for these change sets, or None if no feature changed. Tiles come as in `refresh_log`."""
    changes = store.rows(_CHANGES, [first, last])
    if not changes:
        return None
    corners = grid.projected_points(np.array([row[1:] for row in changes]).reshape(-1, 2)).reshape(-1, 2, 2)
    zoom = max((run["z"] for run in tile_runs), default=0)
    tiles = np.array(
        [
            ((run["x"], y), (run["x"] + 1, y + 1))
            for run in [run for run in tile_runs if run["z"] == zoom][:_MOST_CHANGES]
            for y in range(run["first_y"], run["last_y"] + 1)
        ]
    ).reshape(-1, 2, 2) / (1 << zoom)
    canvas = _Canvas(np.concatenate([corners, tiles]).reshape(-1, 2))
    for tile in tiles:
        canvas.box(tile, TILE_EDGE, fill=TILE)
    canvas.outlines(_surroundings(store, canvas.bounds()))
    for (action, *_), box in zip(changes, corners, strict=True):
        canvas.box(box, _INK[action], margin=2)
    legend = "Green: created. Orange: modified. Red: deleted."
    if len(tiles):
        legend += f" Blue: the tiles refreshed at zoom {zoom}."
    image = base64.b64encode(canvas.png()).decode()
    return f"![Where the change fell](data:image/png;base64,{image})\n\n{legend}"


def _surroundings(store: Store, bounds: dict[str, float]) -> Objects:
    """The largest features in view that are not far larger than it."""
    view, width = np.array([[bounds[side] for side in BBOX]]), bounds["east"] - bounds["west"]
    stored = FeatureRows(store.index)
    rows = stored.read(f"rowid AS row, {', '.join(BBOX)}", stored.near(view, most=_MOST_CONSIDERED))
    boxes = boxes_of(rows)
    sizes = (boxes[:, 2:] - boxes[:, :2]).sum(axis=1)
    fitting = np.flatnonzero((sizes >= width / 200) & (sizes <= width * 8))
    largest = to_numpy(rows["row"])[fitting[np.argsort(-sizes[fitting], kind="stable")][:_MOST_SURROUNDINGS]]
    shapes: Objects = shapely.from_wkb(to_numpy(stored.read("ST_AsWKB(geom) AS wkb", largest)["wkb"]))
    return shapes


class _Canvas:
    """Pixels over the part of the Web Mercator unit square that holds the given points."""

    def __init__(self, points: Floats) -> None:
        low, high = points.min(axis=0), points.max(axis=0)
        self._size = np.array([WIDTH, HEIGHT])
        self._pixel = max(float(((high - low) / self._size).max()) * 1.2, _NARROWEST / WIDTH)
        self._origin = (low + high - self._size * self._pixel) / 2
        self._image = Image.new("P", (WIDTH, HEIGHT), PAPER)
        self._image.putpalette(_PALETTE)
        self._draw = ImageDraw.Draw(self._image)

    def bounds(self) -> dict[str, float]:
        box = np.concatenate([self._origin, self._origin + self._size * self._pixel])
        return dict(zip(BBOX, grid.in_degrees(box[np.newaxis])[0].tolist(), strict=True))

    def box(self, corners: Floats, ink: int, fill: int | None = None, margin: int = 0) -> None:
        placed = self._placed(corners)
        ends = np.array([placed.min(axis=0) - margin, placed.max(axis=0) + margin])
        self._draw.rectangle(np.clip(ends, 0, self._size - 1).astype(int).ravel().tolist(), fill, ink)

    def outlines(self, shapes: Any) -> None:
        lines = np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)
        lines = shapely.transform(lines, lambda points: self._placed(grid.projected_points(points)))
        lines = shapely.clip_by_rect(lines, 0, 0, WIDTH - 1, HEIGHT - 1)
        for line in shapely.get_parts(lines):
            self._draw.line(shapely.get_coordinates(line).ravel().tolist(), SURROUNDINGS)

    def png(self) -> bytes:
        self._image.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def _placed(self, points: Floats) -> Floats:
        return np.asarray((points - self._origin) / self._pixel)
