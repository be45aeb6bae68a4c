"""Streets, the roundabout, country roads, the railway and the bus route."""

from osm_pipeline.sample.editor import Editor, Point, Ref
from osm_pipeline.sample.street_grid import (
    AVENUES,
    BLOCKS,
    COLUMNS,
    ROWS,
    STREETS,
    TOWN_NAME,
    blob,
    rectangle,
    smooth,
)

_RAILWAY_NORTH = 370
_MAIN_ROADS = {"High Street": "primary", "Station Road": "secondary"}

Junctions = dict[Point, Ref]
# Each street is two ways, which meet on a main road: (name, -1) lies west or south, (name, 1) beyond.
Halves = dict[tuple[str, int], Ref]


def draw_transport(editor: Editor) -> None:
    corners = {(x, y) for b in BLOCKS for x in (b.west, b.east) for y in (b.south, b.north)} - {(0, 0)}
    junctions: Junctions = {point: editor.node(point) for point in sorted(corners)}
    ring = editor.nodes(blob((0, 0), 36, 36, corners=16, roughness=0))
    roundabout = editor.way([*ring, ring[0]], {"highway": "primary", "junction": "roundabout"})
    halves = _draw_grid(editor, junctions, ring)
    crossing = _draw_railway(editor)
    _draw_country_roads(editor, junctions, crossing)
    _draw_bus_route(editor, [halves["High Street", -1], roundabout, halves["Station Road", 1]])
    editor.relation(
        [
            (halves["Garden Street", -1], "from"),
            (junctions[0, 95], "via"),
            (halves["Garden Street", 1], "to"),
        ],
        {"type": "restriction", "restriction": "only_straight_on"},
    )


def _draw_grid(editor: Editor, junctions: Junctions, ring: list[Ref]) -> Halves:
    halves = {}
    for side in (-1, 1):
        # The main roads end on the roundabout, not at its centre.
        along = junctions | {(0, 0): ring[0 if side > 0 else 8]}
        across = junctions | {(0, 0): ring[4 if side > 0 else 12]}
        for y, name in STREETS.items():
            nodes = [along[x, y] for x in COLUMNS if x * side >= 0 and (x, y) in along]
            halves[name, side] = editor.way(nodes, _street_tags(name))
        for x, name in AVENUES.items():
            nodes = [across[x, y] for y in ROWS if y * side >= 0 and (x, y) in across]
            halves[name, side] = editor.way(nodes, _street_tags(name))
    return halves


def _street_tags(name: str) -> dict[str, str]:
    speed = "50" if name in _MAIN_ROADS else "30"
    return {"highway": _MAIN_ROADS.get(name, "residential"), "name": name, "maxspeed": speed}


def _draw_railway(editor: Editor) -> Ref:
    """Returns the level crossing."""
    y = _RAILWAY_NORTH
    crossing = editor.node((0, y), {"railway": "level_crossing"})
    station = editor.node((70, y), {"railway": "station", "name": f"{TOWN_NAME} Station"})
    west = editor.nodes(smooth([(-1900, 260), (-1300, 420), (-700, y), (-200, y)]))
    east = editor.nodes(smooth([(200, y), (700, y), (1300, 480), (1900, 800)]))
    editor.way([*west, crossing, station, *east], {"railway": "rail", "name": "Valley Line", "gauge": "1435"})
    editor.area(rectangle(45, y - 28, 95, y - 12), {"building": "train_station", "height": "9"})
    return crossing


def _draw_country_roads(editor: Editor, junctions: Junctions, crossing: Ref) -> None:
    def road(start: list[Ref], bends: list[Point], highway: str, name: str, **more: str) -> Ref:
        nodes = start + editor.nodes(smooth([editor.position(start[-1]), *bends])[1:])
        editor.way(nodes, {"highway": highway, "name": name, **more})
        return nodes[-1]

    road(
        [junctions[-520, 0]], [(-800, 0), (-1150, -140), (-1500, -110), (-1900, -200)], "primary", "West Road"
    )
    road([junctions[510, 0]], [(750, 0), (1100, 130), (1500, 60), (1900, 150)], "primary", "East Road")
    road(
        [junctions[0, 290], crossing],
        [(0, 550), (190, 800), (150, 1100), (300, 1450)],
        "secondary",
        "Hill Road",
    )
    bank = road([junctions[0, -290]], [(0, -440)], "secondary", "Bridge Road")
    far_bank = road([bank], [(0, -520)], "secondary", "Bridge Road", bridge="yes", layer="1")
    road([far_bank], [(0, -680), (-170, -930), (-140, -1400)], "secondary", "Bridge Road")
    road(
        [junctions[510, -100]], [(580, -100), (640, -260), (800, -390), (1050, -380)], "footway", "Lake Walk"
    )
    road([junctions[-520, 195]], [(-640, 195), (-760, 260), (-980, 240)], "track", "Farm Track")


def _draw_bus_route(editor: Editor, ways: list[Ref]) -> None:
    places = {"West End": (-490, -7), "Town Park": (-200, -7), "Railway Street": (7, 270)}
    stops = [
        editor.node(point, {"highway": "bus_stop", "public_transport": "platform", "name": f"{name} Stop"})
        for name, point in places.items()
    ]
    editor.relation(
        [*((stop, "platform") for stop in stops), *((way, "") for way in ways)],
        {"type": "route", "route": "bus", "ref": "1", "name": "Bus 1"},
    )
