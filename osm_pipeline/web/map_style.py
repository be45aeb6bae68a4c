"""A quiet MapLibre style for our tiles, against which changes stand out. Labels use the browser's fonts."""

from collections.abc import Iterator
from typing import Any

from osm_pipeline.products.sea import tiles as sea

Layer = dict[str, Any]

_SOURCE = "osm"
_PAPER, _WATER, _WOOD, _GRASS, _INK = "#f5f3ee", "#b5d3e7", "#cfe0c3", "#dfebd0", "#4a4f57"
_GROUND = {
    _WATER: ["water", "basin", "reservoir", "swimming_pool", "riverbank", "dock", "bay"],
    _WOOD: ["wood", "forest", "scrub", "orchard"],
    _GRASS: ["grass", "grassland", "meadow", "park", "garden", "pitch", "heath", "cemetery", "playground"],
    "#f0eedb": ["farmland", "farmyard", "vineyard", "allotments", "sand", "beach"],
}
_GROUND_CLASSES = ("landuse", "natural", "leisure", "amenity", "aeroway", "waterway")
_MAIN_ROADS = [
    kind + link for kind in ("motorway", "trunk", "primary", "secondary") for link in ("", "_link")
]
_PATHS = ["path", "footway", "track", "steps", "cycleway", "bridleway"]
_DOTS = {"shop": "#86487f", "amenity": "#8f5a22", "tourism": "#22737b", "natural": "#86ad7c"}
_LINES: dict[str, dict[str, Any]] = {
    "waterway": {
        "line-color": "#9cc3de",
        "line-width": ["interpolate", ["linear"], ["zoom"], 10, 0.6, 17, 4],
    },
    "railway": {"line-color": "#9a9da3", "line-width": 1.8, "line-dasharray": [4, 1.5]},
    "route": {"line-color": "#c58fa6", "line-width": 1, "line-opacity": 0.45},
}
_OTHER_LINE = {"line-color": "#c4c0b8", "line-width": 1}
_BOUNDARY = {"line-color": "#a08bb5", "line-width": 1.2, "line-opacity": 0.7, "line-dasharray": [4, 2, 1, 2]}


def map_style(tilejson: dict[str, Any] | None, sea_url: str | None) -> dict[str, Any]:
    """Any class of the mapping is drawn: one that has no look of its own is grey."""
    layers: list[Layer] = [{"id": "paper", "type": "background", "paint": {"background-color": _PAPER}}]
    sources = {}
    if sea_url:
        sources[sea.LAYER] = {"type": "vector", "tiles": [sea_url], "maxzoom": sea.MAX_ZOOM}
        water = {"source": sea.LAYER, "source-layer": sea.LAYER, "paint": {"fill-color": _WATER}}
        layers.append({"id": "sea", "type": "fill", **water})
    if tilejson:
        fields = ("tiles", "minzoom", "maxzoom", "bounds", "attribution")
        sources[_SOURCE] = {"type": "vector", **{name: tilejson[name] for name in fields}}
        classes = [layer["id"] for layer in tilejson["vector_layers"]]
        drawn = (*_areas(classes), *_lines(classes), *_points(classes), *_labels(classes))
        layers += [layer for layer in drawn if layer["source-layer"] in classes]
    return {"version": 8, "name": "osm-pipeline", "sources": sources, "layers": layers}


def _areas(classes: list[str]) -> Iterator[Layer]:
    by_subclass = [item for colour, kinds in _GROUND.items() for item in (kinds, colour)]
    for name in _GROUND_CLASSES:
        paint = {"fill-color": ["match", ["get", "subclass"], *by_subclass, "#ebe8e1"], "fill-opacity": 0.9}
        yield _layer(name, "area", "fill", _is("Polygon"), paint)
    for name in classes:
        # A fenced field is in the layer `barrier` too, and a house in `address`. Their own layers fill them.
        if name not in (*_GROUND_CLASSES, "building", "boundary", "place", "barrier", "address"):
            yield _layer(
                name, "area", "fill", _is("Polygon"), {"fill-color": "#cfcbc2", "fill-opacity": 0.35}
            )
    yield _layer(
        "building", "area", "fill", _is("Polygon"), {"fill-color": "#d9d1c7", "fill-outline-color": "#bdb3a6"}
    )


def _lines(classes: list[str]) -> Iterator[Layer]:
    line = _is("LineString")
    for name in classes:
        if name not in ("highway", "boundary", "railway", "route"):
            yield _layer(name, "line", "line", line, _LINES.get(name, _OTHER_LINE))
    path = {"line-color": "#b8a892", "line-width": _width(0.4, 1.6), "line-dasharray": [2, 1.5]}
    yield _layer("highway", "path", "line", ["all", line, _among(_PATHS)], path)
    streets = ["all", line, _not_among(_PATHS + _MAIN_ROADS)]
    main_roads = ["all", line, _among(_MAIN_ROADS)]
    for part, chosen, colour, widths in (
        ("street-edge", streets, "#d3cec4", (0.8, 17)),
        ("road-edge", main_roads, "#dcc28c", (2.2, 23)),
        ("street", streets, "#ffffff", (0.2, 14)),
        ("road", main_roads, "#fdeec4", (1.2, 20)),
    ):
        paint = {"line-color": colour, "line-width": _width(*widths)}
        yield _layer(
            "highway", part, "line", chosen, paint, layout={"line-cap": "round", "line-join": "round"}
        )
    for name in ("railway", "route"):
        yield _layer(name, "line", "line", line, _LINES[name])
    yield _layer("boundary", "line", "line", _is_not("Point"), _BOUNDARY)


def _points(classes: list[str]) -> Iterator[Layer]:
    for name in classes:
        paint = {
            "circle-color": _DOTS.get(name, "#9a9da3"),
            "circle-radius": ["interpolate", ["linear"], ["zoom"], 14, 1.8, 18, 4.5],
            "circle-stroke-color": "#ffffff",
            "circle-stroke-width": 0.8,
        }
        yield _layer(name, "point", "circle", _is("Point"), paint, minzoom=14)


def _labels(classes: list[str]) -> Iterator[Layer]:
    """Where labels collide, the later layer wins."""
    below = {"text-anchor": "top", "text-offset": [0, 0.6]}
    for name in classes:
        if name not in ("highway", "waterway", "route", "boundary", "place"):
            yield _label(name, _is_not("LineString"), 15.5, _DOTS.get(name, _INK), 11, below)
    along = {"symbol-placement": "line"}
    yield _label("waterway", _is("LineString"), 13, "#4f82a8", 11, along)
    yield _label("highway", _is("LineString"), 14, _INK, 11, along)
    size = ["match", ["get", "subclass"], ["city", "town"], 16, "village", 13, 11]
    for part, chosen, minzoom in (
        ("locality", _not_among(["country", "city", "town", "village"]), 12),
        ("village", _among(["village"]), 10),
        ("town", _among(["country", "city", "town"]), 0),
    ):
        label = _label("place", ["all", _is("Point"), chosen], minzoom, "#2f343b", size, below)
        yield label | {"id": f"place/{part}"}


def _label(name: str, chosen: list[Any], minzoom: float, colour: str, size: Any, layout: Layer) -> Layer:
    layout = {"text-field": ["get", "name"], "text-font": ["sans-serif"], "text-size": size, **layout}
    paint = {
        "text-color": _INK if name == "natural" else colour,
        "text-halo-color": "#fff",
        "text-halo-width": 1.3,
    }
    return _layer(
        name, "label", "symbol", ["all", chosen, ["has", "name"]], paint, layout=layout, minzoom=minzoom
    )


def _layer(name: str, part: str, kind: str, chosen: list[Any], paint: Layer, **more: Any) -> Layer:
    source = {"source": _SOURCE, "source-layer": name}
    return {"id": f"{name}/{part}", "type": kind, **source, "filter": chosen, "paint": paint, **more}


# Filters are in the style format's older syntax: QGIS drops those written as expressions.
def _is(geometry: str) -> list[Any]:
    return ["==", "$type", geometry]


def _is_not(geometry: str) -> list[Any]:
    return ["!=", "$type", geometry]


def _among(subclasses: list[str]) -> list[Any]:
    return ["in", "subclass", *subclasses]


def _not_among(subclasses: list[str]) -> list[Any]:
    return ["!in", "subclass", *subclasses]


def _width(far: float, near: float) -> list[Any]:
    return ["interpolate", ["exponential", 1.6], ["zoom"], 11, far, 18, near]
