"""The forms of expression through which a change can be followed. All others only count as reading."""

from collections.abc import Iterator
from numbers import Number

from osm_pipeline.model.edges import Near, Route, ToKey
from osm_pipeline.products.query.tree import Node, arguments_of, constant, function_of

_MEETING = "intersects contains within covers coveredby touches crosses overlaps equals"
# Functions whose result lies on their first argument, and those whose result lies within its box.
_ON_IT = "pointonsurface boundary startpoint endpoint pointn linemerge intersection difference closestpoint"
_IN_ITS_BOX = "centroid envelope convexhull makevalid simplify simplify_m linesubstring lineinterpolatepoint"


def _is_among(node: Node, functions: str) -> bool:
    name = function_of(node)
    return node.get("class") == "FUNCTION" and name.startswith("st_") and name[3:] in functions.split()


def conditions_in(condition: Node) -> Iterator[tuple[Node, Node, Route]]:
    """Two expressions that it needs to be equal, or else to lie within some distance."""
    kind, arguments = condition["type"], arguments_of(condition)
    if kind == "COMPARE_EQUAL":
        yield condition["left"], condition["right"], ()
    elif len(arguments) == 2 and (_is_among(condition, _MEETING) or function_of(condition) == "&&"):
        yield arguments[0], arguments[1], (Near(0, by_box=function_of(condition) == "&&"),)
    elif len(arguments) == 3 and _is_among(condition, "dwithin_m"):
        yield from _within(arguments[:2], arguments[2])
    elif kind.startswith("COMPARE_LESSTHAN") and _is_among(condition["left"], "distance_m"):
        yield from _within(arguments_of(condition["left"]), condition["right"])


def _within(shapes: list[Node], distance: Node) -> Iterator[tuple[Node, Node, Route]]:
    if len(shapes) == 2 and (metres := _metres(distance)) is not None:
        yield shapes[0], shapes[1], (Near(metres),)


def _metres(node: Node) -> float | None:
    value = constant(node)
    return max(0, float(str(value))) if isinstance(value, Number) and not isinstance(value, bool) else None


def with_constants(condition: Node) -> Iterator[tuple[Node, list[str]]]:
    """A column, and the texts of which it must be or hold one."""
    parts: list[Node] = []
    is_in_a_list = function_of(condition) in ("contains", "list_contains", "list_has", "array_contains")
    if condition["type"] == "COMPARE_EQUAL":
        parts = sorted((condition["left"], condition["right"]), key=lambda each: each["class"] == "CONSTANT")
    elif condition["type"] == "COMPARE_IN":
        parts = condition["children"]
    elif is_in_a_list:
        parts = arguments_of(condition)
    if parts and is_in_a_list != (parts[0].get("column_names", [""])[-1].lower() == "classes"):
        return
    if parts and parts[0]["class"] == "COLUMN_REF" and all(each["class"] == "CONSTANT" for each in parts[1:]):
        values = [*map(constant, parts[1:])]
        if all(isinstance(each, str) for each in values):
            yield parts[0], values


def tag_in(node: Node) -> tuple[Node, str] | None:
    """The map and the key of `tags['key']`."""
    parts = node["children"] if node.get("type") == "ARRAY_EXTRACT" else []
    if len(parts) == 2 and parts[1]["class"] == "CONSTANT" and isinstance(key := constant(parts[1]), str):
        return parts[0], key
    return None


def repeated_by(node: Node) -> tuple[Node, Route] | None:
    """The argument that tells where a shape lies, or which element a number means, and how it does so."""
    if node.get("class") != "FUNCTION" or not (arguments := arguments_of(node)):
        return None
    if _is_among(node, f"{_ON_IT} {_IN_ITS_BOX}"):
        return arguments[0], (Near(0, by_box=_is_among(node, _IN_ITS_BOX)),)
    if len(arguments) != 2:
        return None
    first, second = arguments
    if _is_among(node, "buffer_m") and (metres := _metres(second)) is not None:
        return first, (Near(metres),)
    if function_of(node) == "//" and _integer(second) == 10:
        return first, (ToKey(None, is_inverse=True),)
    if function_of(node) == "+" and _integer(second) in (1, 2, 3) and function_of(first) == "*":
        id, factor = sorted(arguments_of(first), key=lambda each: each["class"] == "CONSTANT")
        return (id, (ToKey(_integer(second)),)) if _integer(factor) == 10 else None
    return None


def _integer(node: Node) -> int | None:
    return constant(node) if node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER" else None
