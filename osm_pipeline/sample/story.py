"""The town's diffs, each showing one thing that an incremental pipeline has to get right.

Stores of earlier releases hold this town, so add diffs at the end and change none.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random

from osm_pipeline.sample.buildings import draw_terrace
from osm_pipeline.sample.editor import Editor, Ref
from osm_pipeline.sample.landscape import river_at
from osm_pipeline.sample.street_grid import TOWN_NAME, block_used_as, rectangle

DIFF_INTERVAL = timedelta(hours=1)


def tell_story(editor: Editor, random: Random, start: datetime) -> Iterator[str]:
    """Make one diff's edits, yield the line that describes them, and go on when asked."""

    def upload(sequence: int, comment: str, mapper: int, minutes_early: int = 20) -> None:
        time = start + sequence * DIFF_INTERVAL - timedelta(minutes=minutes_early)
        editor.begin_upload(mapper, time, comment)

    upload(1, "Add the new bakery #shops", mapper=2)
    bakery = editor.node((300, 16), {"shop": "bakery", "name": "Corner Bakery"})
    yield "A bakery opens on High Street."

    upload(2, "The bakery has a new sign #shops", mapper=3)
    editor.retag(bakery, {"name": "Crust & Crumb"})
    yield "The bakery is renamed Crust & Crumb."

    upload(3, "Align a junction with the aerial photo", mapper=4)
    editor.shift(editor[editor.named("High Street")].nodes[1], east=0, north=6)
    yield "One junction is moved, which reshapes High Street, Orchard Lane and the route of bus 1."

    upload(4, "New terrace on Market Street #housing", mapper=2)
    plot = block_used_as("E")
    houses = draw_terrace(editor, random, plot, facing=plot.north)
    yield f"A terrace of {len(houses)} houses is built on Market Street."

    upload(5, "The barn was pulled down", mapper=1)
    editor.set_deleted(editor.named("Old Tithe Barn"), True)
    yield "The Old Tithe Barn is demolished."

    yield "Nobody edits: the diff is empty, and the sequence still advances."

    upload(7, "Tidy the shore of the lake", mapper=5)
    shore, _ = editor[editor.named("Mirror Lake")].members[0]
    whole_shore = editor[shore].nodes
    editor.change(shore, nodes=whole_shore[:-1])
    yield "A slip opens the shore of Mirror Lake, so the lake can no longer be built."

    upload(8, "Close the gap in the shore", mapper=3)
    editor.change(shore, nodes=whole_shore)
    yield "The shore is closed again, and the lake returns with its island."

    upload(9, "Move the border of Old Town, as the council decided", mapper=4)
    for node in editor[_shared_border(editor, "Old Town", "Lakeside")].nodes[1:-1]:
        editor.shift(node, east=125, north=0)
    yield "Old Town grows one block east: buildings that nobody edited leave Lakeside."

    upload(10, "cleanup", mapper=6)
    targets = [editor.named("Town Park"), editor.named("Town Church")]
    for target in targets:
        editor.set_deleted(target, True)
    yield "A vandal deletes the park and the church."

    upload(11, "Revert the deletion of the park and the church", mapper=1)
    for target in targets:
        editor.set_deleted(target, False)
    yield "The vandalism is reverted: both are restored under their old ids."

    cafe = editor.named("Café Central")
    upload(12, "Add opening hours #shops", mapper=2, minutes_early=40)
    editor.retag(cafe, {"opening_hours": "Mo-Sa 08:00-81:00"})
    upload(12, "Fix my typo", mapper=2)
    editor.retag(cafe, {"opening_hours": "Mo-Sa 08:00-18:00"})
    yield "Café Central gets opening hours, then a typo fix: two versions in one diff, and the later wins."

    upload(13, "New cottages by the river #housing", mapper=3)
    for number, east in enumerate(range(40, 280, 40), start=1):
        south = river_at(east) + 15 + 10 * number
        tags = {"building": "house", "name": f"{number} River Cottages"}
        editor.area(rectangle(east, south, east + 18, south + 12), tags)
    yield "Six cottages are built by the river."

    upload(14, "school is out forever lol", mapper=7, minutes_early=40)
    school = editor.named(f"{TOWN_NAME} School")
    editor.retag(school, {"name": "Homework Prison"})
    editor.shift(editor[school].nodes[2], east=90, north=120)
    editor.change(editor.named("Town Library"), deleted=True)
    upload(14, "better name", mapper=7)
    editor.retag(editor.named("Mirror Lake"), {"name": "Big Puddle"})
    yield "Another vandal renames and stretches the school, deletes the library, and renames the lake."


def _shared_border(editor: Editor, *districts: str) -> Ref:
    first, second = (
        {ref for ref, _ in element.members}
        for element in editor.current()
        if element.members and element.tags.get("name") in districts
    )
    (border,) = first & second
    return border
