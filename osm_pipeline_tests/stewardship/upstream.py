"""A small map as OpenStreetMap would have it: mappers edit it at random, and it is always whole.

It knows its own features, from its own coordinates. So it is a truth that owes nothing to a store.
"""

import math
from dataclasses import dataclass, replace
from itertools import count

import shapely

from osm_pipeline_tests.products.outputs import in_order
from osm_pipeline_tests.town import day, stamp

REGION = "10,10,10.1,10.1"
MAPPERS = ("annika", "bruno", "vandal")
TRUNK_DEGREES = 0.08  # mappers split and merge the trunk road, and never change its length
ROUTE, LAKE, SPUR = "r1", "r2", "w1"


@dataclass(frozen=True)
class Element:
    tags: tuple = ()
    place: tuple | None = None
    refs: tuple = ()
    version: int = 1

    def opl(self, name):
        tags = ",".join(f"{key}={value}" for key, value in self.tags)
        body = {
            "n": self.place and "x{:.7f} y{:.7f}".format(*self.place),
            "w": "N" + ",".join(self.refs),
            "r": "M" + ",".join(f"{ref}@" for ref in self.refs),
        }
        return f"{name} v{self.version} T{tags} {body[name[0]]}"


def tags(**given):
    return tuple(sorted(given.items()))


class Upstream:
    def __init__(self, random):
        self.random, self.elements, self.changesets = random, {}, {}
        self._ids, self._lines, self._author = count(10), [], ""
        road = [self._node(10.01 + TRUNK_DEGREES * n / 4, 10.01) for n in range(5)]
        trunk = [self._new("w", tags(highway="trunk"), refs=half) for half in (road[:3], road[2:])]
        self.elements[ROUTE] = Element(tags(type="route", route="bus"), refs=tuple(trunk))
        shore = self._ring((10.05, 10.05), 0.01, 6)
        halves = [self._new("w", refs=half) for half in (shore[:4], shore[3:])]
        self.elements[LAKE] = Element(tags(type="multipolygon", natural="water"), refs=tuple(halves))
        spur = [self._node(lon, 10.09) for lon in (10.08, 10.09, 10.5, 10.6)]
        self.elements[SPUR] = Element(tags(highway="track"), refs=tuple(spur[:3]))
        self._new("w", tags(highway="track"), refs=spur[2:])
        for _ in range(2):
            self._build_a_house()
            self._open_a_cafe()

    def lines(self):
        return in_order(*(element.opl(name) for name, element in self.elements.items()))

    def diff(self, sequence):
        """A few uploads, each by one mapper."""
        self._lines = []
        edits = [self._split, self._merge, self._retag, self._add_a_vertex, self._drop_a_vertex] * 2
        edits += [self._move_a_house, self._move_a_vertex, self._replace_a_node, self._make_a_multipolygon]
        edits += [
            self._build_a_house,
            self._open_a_cafe,
            self._lay_a_path,
            self._delete,
            self._shorten_the_spur,
        ]
        for _ in range(self.random.randint(1, 3)):
            number, mapper = len(self.changesets) + 1, self.random.choice(MAPPERS)
            self.changesets[number] = mapper
            self._author = f"c{number} t{stamp(day(sequence - 1 + number / 1000))} i1 u{mapper}"
            for edit in self.random.choices(edits, k=self.random.randint(1, 3)):
                edit()
        return self._lines

    def features(self):
        """Each one's tags and shape, by its element's name."""
        return {
            name: (dict(each.tags), self._shape(name)) for name, each in self.elements.items() if each.tags
        }

    def parts(self, name):
        return {name, *(part for ref in self.elements[name].refs for part in self.parts(ref))}

    def _shape(self, name):
        element = self.elements[name]
        if element.place:
            return shapely.Point(element.place)
        ways = element.refs if name[0] == "r" else [name]
        lines = shapely.MultiLineString(
            [[self._at(node) for node in self.elements[way].refs] for way in ways]
        )
        is_area = not {"building", "natural"}.isdisjoint(dict(element.tags))
        return shapely.build_area(lines) if is_area else lines

    # The edits. One that finds nothing to work on does nothing.

    def _split(self):
        way = self.random.choice([*self.elements[ROUTE].refs, *self.elements[LAKE].refs])
        nodes = [*self.elements[way].refs]
        at = self.random.randrange(1, len(nodes))
        if at == len(nodes) - 1 or self.random.random() < 0.3:
            nodes.insert(at, self._between(nodes[at - 1], nodes[at]))
        first, second = self.random.sample([nodes[: at + 1], nodes[at:]], 2)
        self._set(way, refs=first)
        half = self._new("w", self.elements[way].tags, refs=second)
        for whole in self._users(way):
            self._set(whole, refs=[*self.elements[whole].refs, half])

    def _merge(self):
        whole = self.random.choice([ROUTE, LAKE])
        ways = {way: self.elements[way].refs for way in self.elements[whole].refs}
        pairs = [(a, b) for a in ways for b in ways if a != b and ways[a][-1] == ways[b][0]]
        if pairs and len(ways) > 1 + (whole == LAKE):
            first, second = pair = self.random.choice(pairs)
            stays, goes = self.random.sample(pair, 2)
            self._set(stays, refs=ways[first] + ways[second][1:])
            self._set(whole, refs=[way for way in ways if way != goes])
            self._remove(goes)

    def _retag(self):
        name = self.random.choice([name for name, each in self.elements.items() if each.tags])
        self._set(name, tags=tags(**dict(self.elements[name].tags) | {"name": f"Name{next(self._ids)}x"}))

    def _add_a_vertex(self):
        way = self.random.choice(self._outlines())
        nodes = [*self.elements[way].refs]
        at = self.random.randrange(1, len(nodes))
        node = self._between(nodes[at - 1], nodes[at], self.random.choice([(), tags(amenity="atm")]))
        self._set(way, refs=[*nodes[:at], node, *nodes[at:]])

    def _drop_a_vertex(self):
        way = self.random.choice(self._outlines())
        if len(nodes := [*self.elements[way].refs]) > 2:
            gone = nodes.pop(self.random.randrange(1, len(nodes) - 1))
            if self._stays_valid({way: replace(self.elements[way], refs=tuple(nodes))}):
                self._set(way, refs=nodes)
                self._remove_if_unused(gone)

    def _move_a_house(self):
        if houses := self._houses():
            east = self.random.choice([0.0015, 0.0015, -0.0015, 0.7])
            for node in dict.fromkeys(self.elements[self.random.choice(houses)].refs):
                self._set(node, place=(round(self._at(node)[0] + east, 7), self._at(node)[1]))

    def _move_a_vertex(self):
        node = self.random.choice(self.elements[self.random.choice(self._outlines())].refs)
        place = tuple(round(each + self.random.uniform(-0.002, 0.002), 7) for each in self._at(node))
        if self._stays_valid({node: replace(self.elements[node], place=place)}):
            self._set(node, place=place)

    def _replace_a_node(self):
        old = self.elements[self.random.choice(self._outlines())].refs[0]
        new = self._node(self._at(old)[0] + 0.00001, self._at(old)[1])
        changed = {
            way: replace(
                self.elements[way], refs=tuple(new if ref == old else ref for ref in self.elements[way].refs)
            )
            for way in self._users(old)
        }
        if self._stays_valid(changed):
            for way, element in changed.items():
                self._set(way, refs=element.refs)
            self._remove(old)

    def _make_a_multipolygon(self):
        if houses := [way for way in self._houses() if self.elements[way].tags]:
            way = self.random.choice(houses)
            self._new("r", tags(**dict(self.elements[way].tags), type="multipolygon"), refs=[way])
            self._set(way, tags=())

    def _build_a_house(self):
        self._new("w", tags(building="yes"), refs=self._ring(self._somewhere(), 0.001, 4))

    def _open_a_cafe(self):
        self._node(*self._somewhere(), tags(amenity="cafe"))

    def _lay_a_path(self):
        nodes = [name for name, each in self.elements.items() if each.place and each.place[0] < 10.1]
        self._new("w", tags(highway="path"), refs=[self.random.choice(nodes), self._node(*self._somewhere())])

    def _delete(self):
        lasting = {ROUTE, LAKE, SPUR}
        if free := [name for name in self.elements if name not in lasting and not self._users(name)]:
            self._remove_if_unused(self.random.choice(free))

    def _shorten_the_spur(self):
        self._set(SPUR, refs=self.elements[SPUR].refs[:2])

    def _houses(self):
        closed = (
            name for name, each in self.elements.items() if name[0] == "w" and each.refs[0] == each.refs[-1]
        )
        return [way for way in closed if self._at(self.elements[way].refs[0])[0] < 10.1]

    def _outlines(self):
        return [*self._houses(), *self.elements[LAKE].refs]

    def _stays_valid(self, changed):
        before, self.elements = self.elements, self.elements | changed
        lake = [[*map(self._at, self.elements[way].refs)] for way in self.elements[LAKE].refs]
        rings = [shapely.line_merge(shapely.MultiLineString(lake))]
        rings += [shapely.LineString([*map(self._at, self.elements[way].refs)]) for way in self._houses()]
        self.elements = before
        return all(ring.is_ring and shapely.Polygon(ring.coords).area > 1e-7 for ring in rings)

    def _users(self, name):
        return [whole for whole, each in self.elements.items() if name in each.refs]

    def _at(self, node):
        return self.elements[node].place

    def _somewhere(self):
        return self.random.uniform(10.02, 10.08), self.random.uniform(10.02, 10.08)

    def _ring(self, centre, radius, corners):
        angles = [2 * math.pi * (n + 0.3) / corners for n in range(corners)]
        nodes = [
            self._node(centre[0] + radius * math.cos(a), centre[1] + radius * math.sin(a)) for a in angles
        ]
        return [*nodes, nodes[0]]

    def _between(self, a, b, tags=()):
        return self._node(*((p + q) / 2 for p, q in zip(self._at(a), self._at(b), strict=True)), tags)

    def _node(self, lon, lat, tags=()):
        return self._new("n", tags, place=(round(lon, 7), round(lat, 7)))

    def _new(self, kind, tags=(), place=None, refs=()):
        self.elements[name := f"{kind}{next(self._ids)}"] = element = Element(tags, place, tuple(refs))
        self._lines.append(f"{element.opl(name)} {self._author}")
        return name

    def _set(self, name, **values):
        old = self.elements[name]
        values["refs"] = tuple(values.get("refs", old.refs))
        self.elements[name] = element = replace(old, **values, version=old.version + 1)
        self._lines.append(f"{element.opl(name)} {self._author}")

    def _remove(self, name):
        self._lines.append(f"{name} v{self.elements.pop(name).version + 1} dD {self._author}")

    def _remove_if_unused(self, name):
        if name in self.elements and not self._users(name):
            refs = self.elements[name].refs
            self._remove(name)
            for ref in dict.fromkeys(refs):
                self._remove_if_unused(ref)
