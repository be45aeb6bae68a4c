"""The boundaries, land use, the park, the river, and the lake with its island."""

import math

from osm_pipeline.sample.editor import Editor, Point, Ref
from osm_pipeline.sample.street_grid import BLOCKS, ROWS, TOWN_NAME, blob, block_used_as, rectangle

_FIELDS: tuple[tuple[str, list[Point]], ...] = (
    ("farmland", [(-1120, -90), (-800, 35), (-570, 30), (-570, 170), (-660, 170), (-780, 225), (-1150, 205)]),
    ("farmland", [(-1480, -75), (-1150, -95), (-1180, 210), (-1200, 350), (-1440, 320)]),
    ("meadow", [(-1100, -165), (-800, -45), (-570, -35), (-570, -250), (-760, -340), (-1080, -330)]),
    ("orchard", [(570, 40), (750, 45), (940, 115), (900, 330), (570, 320)]),
    ("farmland", [(970, 125), (1120, 150), (1430, 115), (1380, 450), (930, 340)]),
    ("farmland", [(-750, -690), (-400, -640), (-50, -620), (-200, -920), (-690, -980)]),
    ("meadow", [(50, 430), (560, 430), (600, 720), (240, 780), (50, 540)]),
)


def draw_landscape(editor: Editor) -> None:
    editor.area(_built_up_outline(), {"landuse": "residential"})
    for use, outline in _FIELDS:
        editor.area(outline, {"landuse": use})
    editor.area(blob((-620, 770), 1150, 560, 60), {"landuse": "forest", "name": "North Wood"})
    editor.area(blob((560, -900), 900, 420, 50), {"landuse": "forest", "name": "Heron Wood"})
    course = [(x, river_at(x)) for x in range(-1900, 1901, 38)]
    editor.way(editor.nodes(course), {"waterway": "river", "name": "River Sample"})
    _draw_park(editor)
    _draw_lake(editor)


def river_at(east: float) -> float:
    """How far north the river runs there."""
    return -480 - 55 * math.sin(east / 170) - 30 * math.sin(east / 410)


def _built_up_outline() -> list[Point]:
    """Up the east side of the blocks, row by row, and down the west side."""
    east_side: list[Point] = []
    west_side: list[Point] = []
    for south, north in sorted({(block.south, block.north) for block in BLOCKS}):
        row = [block for block in BLOCKS if block.south == south]
        ends = [y + math.copysign(14, y) for y in (south, north)]
        east_side += [(row[-1].east + 14, y) for y in ends]
        west_side += [(row[0].west - 14, y) for y in ends]
    return list(dict.fromkeys(east_side + west_side[::-1]))


def _draw_park(editor: Editor) -> None:
    block = block_used_as("P")
    west, south, east, north = block.west + 8, block.south + 8, block.east - 8, block.north - 10
    editor.area(rectangle(west, south, east, north), {"leisure": "park", "name": "Town Park"})
    centre = ((west + east) / 2, (south + north) / 2)
    editor.area(blob(centre, 80, 48, 16), {"highway": "footway", "surface": "gravel"})
    editor.node(centre, {"amenity": "fountain"})
    for x in range(west + 8, east, 17):
        editor.node((x, south + 6), {"natural": "tree"})


def _draw_lake(editor: Editor) -> None:
    # The shore is two ways, so that there is a joint to come apart.
    shore = editor.nodes(blob((960, -190), 520, 290, 56, roughness=0.08))
    north_shore, south_shore = editor.way(shore[:29]), editor.way([*shore[28:], shore[0]])
    island = editor.area(blob((1010, -180), 110, 65, 18), {"place": "islet", "name": "Heron Island"})
    editor.relation(
        [(north_shore, "outer"), (south_shore, "outer"), (island, "inner")],
        {"type": "multipolygon", "natural": "water", "water": "lake", "name": "Mirror Lake"},
    )


def draw_boundaries(editor: Editor) -> None:
    ring = editor.nodes(blob((0, 0), 3500, 2600, 48, roughness=0.05))
    north = editor.way(ring[10:15], _line_tags(8))
    west = editor.way(ring[14:35], _line_tags(8))
    south = editor.way(ring[34:39], _line_tags(8))
    east = editor.way(ring[38:] + ring[:11], _line_tags(8))
    # In town the dividing lines follow streets, so that they cut no house.
    west_divide = editor.way([ring[34], *editor.nodes((-265, y) for y in ROWS), ring[14]], _line_tags(9))
    east_divide = editor.way([ring[38], *editor.nodes((260, y) for y in ROWS), ring[10]], _line_tags(9))

    _draw_area(editor, TOWN_NAME, 8, (-60, 45), [north, west, south, east])
    _draw_area(editor, "West End", 9, (-455, 50), [west, west_divide])
    _draw_area(editor, "Old Town", 9, (60, -150), [north, west_divide, south, east_divide])
    _draw_area(editor, "Lakeside", 9, (450, 50), [east, east_divide])


def _line_tags(level: int) -> dict[str, str]:
    return {"boundary": "administrative", "admin_level": str(level)}


def _draw_area(editor: Editor, name: str, level: int, centre: Point, ways: list[Ref]) -> None:
    members = [(way, "outer") for way in ways]
    place, role = ("town", "admin_centre") if level == 8 else ("suburb", "label")
    members.append((editor.node(centre, {"place": place, "name": name}), role))
    editor.relation(members, {"type": "boundary", **_line_tags(level), "name": name})
