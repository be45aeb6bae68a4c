"""Random edit histories on a small, crowded map, where most edits break or mend something."""

from dataclasses import dataclass

from hypothesis import strategies as st

from osm_pipeline_tests.town import day, stamp

SIDE = 4
NODES, WAYS, RELATIONS = range(60, 60 + SIDE * SIDE), range(1, 9), range(1, 5)  # nodes span two blocks
NODE_TAGS = ["", "", "amenity=cafe", "amenity=cafe,name=A", "place=village,name=B", "created_by=x"]
WAY_TAGS = [
    *("", "highway=path", "highway=primary,name=A", "highway=pedestrian,area=yes", "building=yes"),
    *("building=yes,name=B", "landuse=forest", "boundary=administrative,admin_level=8"),
]
RELATION_TAGS = [
    *("type=multipolygon", "type=multipolygon,building=yes", "type=route,route=bus", "type=site,name=A"),
    *(f"type=boundary,boundary=administrative,admin_level={level}" for level in (6, 8)),
]


@dataclass
class History:
    start: list[str]
    diffs: list[list[str]]
    states: list[list[str]]  # the whole map after each diff


def place(column, row):
    return f"x{9 + column * 0.004:.7f} y{47 + row * 0.004:.7f}"


def ring(west, south, east, north):
    corners = [(west, south), (east, south), (east, north), (west, north), (west, south)]
    return [NODES[row * SIDE + column] for column, row in corners]


def way(tags, nodes):
    return f"T{tags} N" + ",".join(f"n{node}" for node in nodes)


def relation(tags, members):
    return f"T{tags} M" + ",".join(f"{member}@" for member in members)


def first_map():
    elements = {f"n{node}": f"T {place(i % SIDE, i // SIDE)}" for i, node in enumerate(NODES)}
    elements["n65"] = f"Tamenity=cafe {place(1, 1)}"
    return elements | {
        "w1": way("", ring(0, 0, 3, 3)[:3]),
        "w2": way("highway=path", ring(0, 0, 3, 3)[2:]),
        "w3": way("boundary=administrative,admin_level=8", ring(0, 0, 2, 2)),
        "w4": way("building=yes", ring(1, 1, 2, 2)),
        "w5": way("building=yes", ring(2, 1, 3, 2)),
        "w6": way("highway=primary", NODES[:SIDE]),
        "r1": relation(RELATION_TAGS[4], ["w1", "w2"]),
        "r2": relation("type=route,route=bus", ["w2", "r3"]),
        "r3": relation("type=route,route=bus", ["w6"]),
    }


one_of = st.sampled_from
coordinates = st.integers(-1, 2 * SIDE).map(lambda half_steps: half_steps / 2)
bounds = st.lists(st.integers(0, SIDE - 1), min_size=2, max_size=2, unique=True).map(sorted)
rings = st.builds(lambda x, y: ring(x[0], y[0], x[1], y[1]), bounds, bounds)
node_names, way_names, relation_names = (
    one_of([f"{letter}{id}" for id in ids])
    for letter, ids in zip("nwr", (NODES, WAYS, RELATIONS), strict=True)
)
names = node_names | way_names | relation_names
edits = st.one_of(
    st.tuples(
        node_names,
        st.builds(lambda t, x, y: f"T{t} {place(x, y)}", one_of(NODE_TAGS), coordinates, coordinates),
    ),
    st.tuples(
        way_names, st.builds(way, one_of(WAY_TAGS), rings | st.lists(one_of(NODES), min_size=1, max_size=5))
    ),
    st.tuples(
        relation_names, st.builds(relation, one_of(RELATION_TAGS), st.lists(way_names | names, max_size=3))
    ),
    st.tuples(names, one_of(["delete", "revert"])),
)


@st.composite
def histories(draw, max_diffs=4):
    elements = first_map()
    versions = dict.fromkeys(elements, 1)

    def whole_map():
        order = sorted(elements, key=lambda name: ("nwr".index(name[0]), int(name[1:])))
        return [f"{name} v{versions[name]} {elements[name]}" for name in order]

    history = History(whole_map(), [], [])
    for sequence in range(1, draw(st.integers(2, max_diffs)) + 1):
        lines = []
        for name, edit in draw(st.lists(edits, min_size=1, max_size=6)):
            body = first_map().get(name) if edit == "revert" else None if edit == "delete" else edit
            if body is None and elements.pop(name, None) is None:
                continue
            versions[name] = versions.get(name, 0) + 1
            lines.append(f"{name} v{versions[name]} t{stamp(day(sequence))} {body or 'dD'}")
            if body:
                elements[name] = body
        history.diffs.append(lines)
        history.states.append(whole_map())
    return history
