"""Random moves of nodes, ways and relations across the region's edge and its buffer."""

import random

import pytest
import shapely

from osm_pipeline.region import recent_diffs
from osm_pipeline.region.zones import Zones
from osm_pipeline_tests.products.outputs import in_order
from osm_pipeline_tests.region.regions import AREA_KEY, BOX, differing
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.town import BARE, Town

NEAR = Zones.around(BOX, 2, shapely.box(10, 10, 10.1, 10.1)).near
# Inside, in each half of the buffer, among the kept boundaries, and beyond them.
STOPS = [9.5, 9.95, 9.985, 9.995, 10.02, 10.05, 10.08, 10.105, 10.115, 10.13, 10.15, 10.17, 10.6]
BOUNDARY = "boundary=administrative,admin_level="
WAY_TAGS = ["", "highway=path", "highway=primary"]
RING_TAGS = ["", "", "building=yes", BOUNDARY + "8"]


class World:
    """A valid map: nothing that is in use is deleted. An element is its tags, and a place or its parts."""

    def __init__(self, seed):
        self.random, self.elements, self.versions, self.edited = random.Random(seed), {}, {}, set()
        for _ in range(25):
            self.random.choice([self.new_way, self.new_way, self.new_ring, self.new_node])()
        for _ in range(8):
            self.new_relation()

    def put(self, name, tags, content):
        if name in "nwr":
            name += str(1 + sum(each[0] == name for each in self.versions))
        self.elements[name] = tags, content
        self.versions[name] = self.versions.get(name, 0) + (name not in self.edited)
        self.edited.add(name)
        return name

    def pick(self, kind, test=lambda name: True):
        return self.random.choice(
            [name for name in self.elements if name[0] == kind and test(name)] or [None]
        )

    def place(self):
        return tuple(round(self.random.choice(STOPS) + self.random.uniform(0, 0.002), 7) for _ in "xy")

    def new_node(self, place=None):
        return self.put("n", self.random.choice(["", "", "amenity=cafe"]), place or self.place())

    def some_node(self):
        return (self.random.random() < 0.3 and self.pick("n")) or self.new_node()

    def new_way(self):
        return self.put("w", self.random.choice(WAY_TAGS), [self.some_node() for _ in range(2)])

    def new_ring(self):
        (west, south), (east, north) = self.place(), self.place()
        ring = [*map(self.new_node, [(west, south), (east, south), (east, north), (west, north)])]
        return self.put("w", self.random.choice(RING_TAGS), [*ring, ring[0]])

    def is_ring(self, name):
        return len(self.elements[name][1]) == 5

    def members(self, tags):
        if "route" not in tags:
            return [(self.random.random() < 0.7 and self.pick("w", self.is_ring)) or self.new_ring()]
        route = self.pick("r", lambda name: "route" in self.elements[name][0])
        return self.random.sample([self.pick("w"), self.pick("w"), route or self.pick("w")], 2)

    def new_relation(self):
        tags = ["type=route,route=bus"] * 2 + [
            "type=multipolygon,landuse=forest",
            f"type=boundary,{BOUNDARY}6",
        ]
        self.put("r", chosen := self.random.choice(tags), self.members(chosen))

    def move_node(self):
        name = self.pick("n")
        self.put(name, self.elements[name][0], self.place())

    def shift_way(self):
        step = [self.random.choice([-0.03, -0.01, 0, 0.01, 0.03]) for _ in "xy"]
        for name in dict.fromkeys(self.elements[self.pick("w")][1]):
            tags, place = self.elements[name]
            self.put(name, tags, tuple(round(a + b, 7) for a, b in zip(place, step, strict=True)))

    def relink_way(self):
        tags, nodes = self.elements[name := self.pick("w")]
        self.put(name, tags, [nodes[0], self.some_node(), *nodes[2:]])

    def relink_relation(self):
        tags, _ = self.elements[name := self.pick("r")]
        self.put(name, tags, self.members(tags))

    def delete(self):
        used = {part for name, (_, parts) in self.elements.items() if name[0] != "n" for part in parts}
        if name := self.pick(self.random.choice("nwr"), lambda each: each not in used):
            self.put(name, *self.elements[name])
            del self.elements[name]

    def diff(self):
        self.edited = set()
        moves = [self.move_node, self.shift_way, self.shift_way, self.relink_way, self.relink_relation]
        for _ in range(4):
            self.random.choice([*moves, self.new_way, self.new_ring, self.new_relation, self.delete])()
        return self.lines(self.edited)

    def lines(self, names):
        return in_order(*(f"{name} v{self.versions[name]} {self.body(name)}" for name in names))

    def body(self, name):
        if name not in self.elements:
            return "dD"
        tags, content = self.elements[name]
        if name[0] == "n":
            return f"T{tags} x{content[0]} y{content[1]}"
        return f"T{tags} N{','.join(content)}" if name[0] == "w" else f"T{tags} M{'@,'.join(content)}@"

    def with_parts(self, name):
        found, level = set(), {name} & self.elements.keys()
        while level:
            found |= level
            level = {part for each in level if each[0] != "n" for part in self.elements[each][1]} - found
        return found


def short(label):
    return label[0] + label.partition("/")[2]


def unexplained(world, regional, whole):
    """The differences that are neither listed, nor among the limits that the manual states."""
    listed = {short(name) for name, problem in regional.problems() if problem.startswith("unknown")}
    held = {f"w{id}" for (id,) in regional.rows("SELECT way_id FROM way_node")}
    held |= {f"r{id}" for (id,) in regional.rows("SELECT relation_id FROM osm_relation")}
    unsure_boundaries = [
        name
        for name, (tags, _) in world.elements.items()
        if BOUNDARY in tags and (name not in held or world.with_parts(name) & listed)
    ]
    found = []
    for name, (ours, theirs) in differing(regional.home, whole.home).items():
        parts = world.with_parts(short(name))
        places = [world.elements[part][1] for part in parts if part[0] == "n"]
        is_unseen = short(name) not in held and not shapely.intersects(NEAR, shapely.multipoints(places))
        but_for_area = ours and theirs and [row[:AREA_KEY] + row[AREA_KEY + 1 :] for row in (ours, theirs)]
        if but_for_area and but_for_area[0] == but_for_area[1]:
            is_explained = short(name) in listed or any(
                ours[AREA_KEY] != theirs[AREA_KEY] == int(each[1:]) * 10 + "_nwr".index(each[0])
                for each in unsure_boundaries
            )
        else:
            is_explained = short(name) in listed or (not ours and (is_unseen or parts & listed))
        if not is_explained:
            found.append((name, ours, theirs))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))  # benchmarks/sweeps.py takes more
def test_the_table_differs_from_the_map_only_where_it_says_so(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(recent_diffs, "MOST_DIFFS", [60, 1][seed % 2])
    world, regional, whole = World(seed), Town(tmp_path / "regional"), Town(tmp_path / "whole")
    regional.configure(f'region = "{BOX}"')
    with small_limits(compact_at=12 if seed % 3 == 0 else 1000):
        for town in (regional, whole):
            town.load(*world.lines(world.elements))
        assert differing(regional.home, whole.home) == {}
        for _ in range(4):
            for lines in (world.diff() for _ in range(1 + seed % 4)):
                regional.announce(*lines)
                whole.announce(*lines)
            for town in (regional, whole):
                town.pipeline.update(**BARE)
            assert unexplained(world, regional, whole) == []
        assert regional.pipeline.reconcile(deep=True, **BARE).details == []
        newer = regional.extract(*world.lines(world.elements))
        assert regional.pipeline.reconcile(against=newer, repair=True, deep=True, **BARE).passed
    assert differing(regional.home, whole.home) == {}
    assert regional.pipeline.status().unknown_features == 0
