"""What stands in the blocks: terraces, detached houses, shops and public buildings."""

from itertools import pairwise
from random import Random

from osm_pipeline.sample.editor import Editor, Ref
from osm_pipeline.sample.street_grid import (
    AVENUES,
    BLOCKS,
    COLUMNS,
    ROWS,
    STREETS,
    TOWN_NAME,
    Block,
    block_used_as,
    rectangle,
)

_SETBACK = 10
_BUSINESSES = (
    ("shop", "supermarket", "Town Market"),
    ("amenity", "cafe", "Café Central"),
    ("shop", "books", "Chapter One"),
    ("amenity", "pharmacy", "Linden Pharmacy"),
    ("shop", "butcher", "Prime Cuts"),
    ("amenity", "restaurant", "The Golden Carp"),
    ("shop", "bicycle", "Spokes"),
    ("amenity", "bank", "Valley Savings"),
    ("shop", "florist", "Petals"),
    ("amenity", "post_office", "Post Office"),
    ("tourism", "hotel", "Hotel Bellevue"),
    ("amenity", "pub", "The Ferry"),
    ("shop", "hairdresser", "Short & Sweet"),
    ("amenity", "library", "Town Library"),
)


def draw_buildings(editor: Editor, random: Random) -> None:
    high_street = []
    for block in BLOCKS:
        for facing in (block.south, block.north):
            if block.use == "T":
                houses = draw_terrace(editor, random, block, facing)
                high_street += houses[1::3] if facing == 0 and abs(block.west + 65) < 250 else []
            elif block.use == "D":
                _draw_detached(editor, random, block, facing)
        if block.use in "TD":
            _draw_side_houses(editor, random, block)
    for (key, value, name), house in zip(_BUSINESSES, high_street, strict=False):
        (x1, y1), _, (x2, y2) = map(editor.position, editor[house].nodes[:3])
        editor.node(((x1 + x2) / 2, (y1 + y2) / 2), {key: value, "name": name})
    _draw_public_buildings(editor)


def draw_terrace(editor: Editor, random: Random, block: Block, facing: int) -> list[Ref]:
    """A row of houses along one street of a block. Neighbours share their wall's two nodes."""
    inward = 1 if facing == block.south else -1
    front = facing + inward * _SETBACK
    back = front + inward * _between(random, 13, 19)
    # Corners on the roundabout stay clear.
    west = block.west + (28 if block.west == facing == 0 else _SETBACK)
    east = block.east - (28 if block.east == facing == 0 else _SETBACK)
    count = int((east - west) / 12)
    walls = []
    for index in range(count + 1):
        x = west + (east - west) * index / count + _between(random, -2, 2)
        walls.append((editor.node((x, front)), editor.node((x, back))))
    houses = []
    for index, (left, right) in enumerate(pairwise(walls)):
        tags = {"building": "apartments" if facing == 0 else "house", **_address(block, facing, index)}
        if random.random() < 0.5:
            levels = int(_between(random, 2, 4)) + (facing == 0)
            tags |= {"building:levels": str(levels), "height": str(3 * levels + 1.5)}
        houses.append(editor.way([left[0], right[0], right[1], left[1], left[0]], tags))
    return houses


def _draw_detached(editor: Editor, random: Random, block: Block, facing: int) -> None:
    inward = 1 if facing == block.south else -1
    plot_width = (block.east - block.west - 2 * _SETBACK) / 4
    for index in range(4):
        if random.random() < 0.1:
            continue
        west = block.west + _SETBACK + index * plot_width + _between(random, 2, 8)
        front = facing + inward * _between(random, 12, 19)
        back = front + inward * _between(random, 9, 14)
        outline = rectangle(west, front, west + _between(random, 11, 16), back)
        editor.area(outline, {"building": "detached", **_address(block, facing, index)})


def _draw_side_houses(editor: Editor, random: Random, block: Block) -> None:
    """One house on each side street, between the backs of the block's two rows."""
    for side, (x, inward) in enumerate(((block.west, 1), (block.east, -1)), start=1):
        front = x + inward * _between(random, 10, 15)
        south = (block.south + block.north) / 2 - _between(random, 4, 11)
        outline = rectangle(front, south, front + inward * _between(random, 9, 14), south + 14)
        number = 2 * ROWS.index(block.south) + side
        address = {"addr:street": AVENUES[x], "addr:housenumber": str(number), "addr:city": TOWN_NAME}
        editor.area(outline, {"building": "detached", **address})


def _draw_public_buildings(editor: Editor) -> None:
    school = block_used_as("S")
    x, y = school.west, school.south
    grounds = rectangle(x + 9, y + 9, school.east - 9, school.north - 9)
    editor.area(grounds, {"amenity": "school", "name": f"{TOWN_NAME} School"})
    wings = [(15, 15), (70, 15), (70, 33), (33, 33), (33, 80), (15, 80)]
    editor.area([(x + dx, y + dy) for dx, dy in wings], {"building": "school", "height": "11"})
    editor.area(rectangle(x + 50, y + 48, x + 108, y + 84), {"leisure": "pitch", "sport": "soccer"})

    church = block_used_as("C")
    x, y = church.west + 75, church.south + 48
    half = [(-28, 8), (4, 8), (4, 16), (16, 16), (16, 8), (26, 6)]
    cross = [(x + dx, y + dy) for dx, dy in half] + [(x + dx, y - dy) for dx, dy in reversed(half)]
    editor.area(cross, {"building": "church", "amenity": "place_of_worship", "name": "Town Church"})
    barn = rectangle(x - 62, y - 30, x - 48, y - 8)
    editor.area(barn, {"building": "barn", "name": "Old Tithe Barn"})


def _address(block: Block, facing: int, index: int) -> dict[str, str]:
    number = 20 * COLUMNS.index(block.west) + 2 * index + (1 if facing == block.south else 2)
    return {"addr:street": STREETS[facing], "addr:housenumber": str(number), "addr:city": TOWN_NAME}


def _between(random: Random, low: float, high: float) -> float:
    # Only random() is promised to give the same numbers in every Python version.
    return low + (high - low) * random.random()
