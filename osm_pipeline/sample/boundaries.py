"""The town's boundary and three districts side by side, all sharing their ways."""

from osm_pipeline.sample.editor import Editor, Point, Ref
from osm_pipeline.sample.shapes import blob
from osm_pipeline.sample.street_grid import ROWS, TOWN_NAME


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
