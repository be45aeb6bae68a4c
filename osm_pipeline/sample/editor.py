"""A tiny map editor: it numbers elements, counts their versions and records each edit."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

Point = tuple[float, float]  # metres east and north of the town's centre, on the plan
Tags = Mapping[str, str]

_CENTRE_LON, _CENTRE_LAT = 15.0, 47.0
_METRES_PER_DEGREE = 111_200
_KINDS = ("node", "way", "relation")


@dataclass(frozen=True)
class Ref:
    kind: str
    id: int


@dataclass(frozen=True)
class Upload:
    changeset: int
    mapper: int
    timestamp: datetime
    comment: str = ""


@dataclass(frozen=True)
class Element:
    ref: Ref
    upload: Upload
    tags: Tags = field(default_factory=dict)
    point: Point | None = None
    nodes: tuple[Ref, ...] = ()
    members: tuple[tuple[Ref, str], ...] = ()
    version: int = 1
    deleted: bool = False


class Editor:
    def __init__(self, timestamp: datetime) -> None:
        self._upload = Upload(1, 1, timestamp)
        self._last_id: Counter[str] = Counter()
        self._elements: dict[Ref, Element] = {}
        self._edits: list[Element] = []

    def __getitem__(self, ref: Ref) -> Element:
        return self._elements[ref]

    def begin_upload(self, mapper: int, timestamp: datetime, comment: str = "") -> None:
        self._upload = Upload(self._upload.changeset + 1, mapper, timestamp, comment)

    def node(self, point: Point, tags: Tags | None = None) -> Ref:
        return self._create("node", point=point, tags=tags or {})

    def nodes(self, points: Iterable[Point]) -> list[Ref]:
        return [self.node(point) for point in points]

    def way(self, nodes: Iterable[Ref], tags: Tags | None = None) -> Ref:
        return self._create("way", nodes=tuple(nodes), tags=tags or {})

    def area(self, points: Iterable[Point], tags: Tags | None = None) -> Ref:
        nodes = self.nodes(points)
        return self.way([*nodes, nodes[0]], tags)

    def relation(self, members: Iterable[tuple[Ref, str]], tags: Tags) -> Ref:
        return self._create("relation", members=tuple(members), tags=tags)

    def change(self, ref: Ref, **fields: Any) -> None:
        """Write the element's next version."""
        self._record(replace(self[ref], upload=self._upload, version=self[ref].version + 1, **fields))

    def retag(self, ref: Ref, tags: Tags) -> None:
        self.change(ref, tags={**self[ref].tags, **tags})

    def shift(self, node: Ref, east: float, north: float) -> None:
        x, y = self.position(node)
        self.change(node, point=(x + east, y + north))

    def position(self, node: Ref) -> Point:
        point = self[node].point
        assert point is not None
        return point

    def set_deleted(self, way: Ref, deleted: bool) -> None:
        """Delete or restore a way together with its nodes, which no other way may use."""
        for ref in (way, *dict.fromkeys(self[way].nodes)):
            self.change(ref, deleted=deleted)

    def named(self, name: str) -> Ref:
        """The first element that was given this name."""
        return next(ref for ref, element in self._elements.items() if element.tags.get("name") == name)

    def current(self) -> list[Element]:
        return _in_file_order(element for element in self._elements.values() if not element.deleted)

    def take_edits(self) -> list[Element]:
        """Every version written since the last call."""
        edits, self._edits = self._edits, []
        return _in_file_order(edits)

    def _create(self, kind: str, **fields: Any) -> Ref:
        self._last_id[kind] += 1
        ref = Ref(kind, self._last_id[kind])
        self._record(Element(ref, self._upload, **fields))
        return ref

    def _record(self, element: Element) -> None:
        self._elements[element.ref] = element
        self._edits.append(element)


def lon_lat(point: Point) -> tuple[float, float]:
    """Place a point of the plan on the globe. Bending the whole plan keeps the grid from looking ruled."""
    x, y = point
    east = x - 0.14 * y + 20 * math.sin(y / 190 + x / 520)
    north = y + 0.14 * x + 26 * math.sin(x / 270 + 0.6)
    return (
        _CENTRE_LON + east / (_METRES_PER_DEGREE * math.cos(math.radians(_CENTRE_LAT))),
        _CENTRE_LAT + north / _METRES_PER_DEGREE,
    )


def _in_file_order(elements: Iterable[Element]) -> list[Element]:
    return sorted(elements, key=lambda e: (_KINDS.index(e.ref.kind), e.ref.id, e.version))
