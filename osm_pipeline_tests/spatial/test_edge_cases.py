"""Every function of shapes on empty, collapsed and ordinary ones, against real PostGIS."""

import json
import re
from itertools import product

import psycopg
import pytest

from osm_pipeline import PipelineError, Reader
from osm_pipeline_tests.export.homes import publish
from osm_pipeline_tests.postgres import running_postgres
from osm_pipeline_tests.town import Town

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("edge cases")]

POINTS = ["POINT (1 2)", "POINT (2.5 0.5)", "POINT EMPTY"]
LINES = [
    "LINESTRING (0 0, 2 0.01, 4 0, 4 3)",
    "LINESTRING (1 1, 1 5)",
    "LINESTRING (1 2, 1 2)",
    "LINESTRING (0 0, 0.01 0, 0.01 0.01, 0 0)",
    "LINESTRING EMPTY",
]
OTHERS = [
    "POLYGON ((0 0, 2 0.01, 4 0, 4 4, 0 4, 0 0), (1 1, 1.01 1, 1 1.01, 1 1), (2 2, 3 2, 3 3, 2 2))",
    "POLYGON ((2 0.01, 4 0, 4 4, 0 4, 0 0, 2 0.01))",
    "POLYGON ((0 0, 0.01 0, 0.01 0.01, 0 0))",
    "POLYGON EMPTY",
    "MULTIPOINT ((3 3), (1 3))",
    "MULTILINESTRING ((0 0, 1 1), (1 1, 2 0), (5 5, 5.01 5, 5 5))",
    "MULTILINESTRING EMPTY",
    "MULTIPOLYGON (((0 0, 0.01 0, 0.01 0.01, 0 0)), ((2 2, 3 2, 3 3, 2 2)))",
    "GEOMETRYCOLLECTION (POINT (7 7), MULTILINESTRING ((0 0, 1 0.01, 2 0), (3 3, 4 4)))",
    "GEOMETRYCOLLECTION EMPTY",
]
ALL = [*POINTS, *LINES, *OTHERS, None]
ONE_SHAPE = {
    **dict.fromkeys(
        [
            *(f"ST_PointN(a, {n})" for n in (1, 2, -1, -2, 0, 9, -9)),
            *(
                f"ST_{name}(a)"
                for name in ["StartPoint", "EndPoint", "Envelope", "LineMerge", "ConvexHull", "Centroid"]
            ),
            *(f"ST_Simplify(a, {tolerance})" for tolerance in (0.001, 0.1)),
            "(ST_Dump(a)).geom",
        ],
        ALL,
    ),
    **dict.fromkeys(
        [
            *(f"ST_LineSubstring(a, {part})" for part in ("0, 1", "0.25, 0.75", "0.5, 0.5", "0, 0")),
            *(f"ST_LineInterpolatePoint(a, {fraction})" for fraction in (0, 0.3, 1)),
        ],
        LINES,
    ),
}
TWO_SHAPES = {
    "ST_MakeLine(a, b)": product([*POINTS[:2], *LINES, None], repeat=2),
    "ST_MakeLine(ARRAY[a, b, a])": product(
        [*POINTS[:2], *LINES[:2], OTHERS[4]], [*POINTS, *LINES, OTHERS[0], None]
    ),
    "ST_ClosestPoint(a, b)": product(
        ALL, ["POINT (2.6 -0.7)", "POINT (0.5 3.2)", "POINT EMPTY", "LINESTRING (8 -1, 9 -3)"]
    ),
    "ST_Collect(a, b)": product(ALL, [POINTS[0], LINES[0], OTHERS[1], OTHERS[4], None]),
    "ST_Collect(ARRAY[a, b])": product([POINTS[0], LINES[0], None], ALL),
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Runs an expression on pairs of shapes, here and in PostGIS."""
    town = Town(tmp_path_factory.mktemp("town"))
    town.load("n1 v1 Tshop=tea x0 y0")
    with Reader(publish(town.home).path) as reader, running_postgres() as url, psycopg.connect(url) as db:
        db.execute("CREATE EXTENSION postgis")

        def run(expression, pairs, theirs=None):
            values = ", ".join(f"({pair[0]!r}, {pair[1]!r})".replace("None", "NULL") for pair in pairs)
            source = (
                f"(SELECT x, y, x::GEOMETRY AS a, y::GEOMETRY AS b FROM (VALUES {values}) AS v(x, y)) AS s"
            )
            query = "SELECT concat(x, ' and ', y), {} FROM " + source.replace("y::", "y::VARCHAR::")
            ours = json.loads(
                reader.sql(query.format(expression)).to_json(orient="values", double_precision=15)
            )
            return [*map(tuple, ours)], db.execute(query.format(theirs or expression)).fetchall()

        yield run


def rounded(rows):
    def words(wkt):
        wkt = re.sub(r"^LINESTRING\(([^,]+)\)", r"LINESTRING(\1,\1)", wkt)  # GEOS has no line of one vertex
        found = re.findall(r"[(),]|[^ (),]+", wkt)
        text = " ".join(f"{round(float(each), 9):.10g}" if each[-1].isdigit() else each for each in found)
        # The two write the points of a MULTIPOINT differently.
        return re.sub(r"(?<!POINT )\( (\S+ \S+) \)", r"\1", text).replace("( EMPTY )", "EMPTY")

    return [(given, wkt and words(wkt)) for given, wkt in rows]


@pytest.mark.parametrize("expression", [*ONE_SHAPE, *TWO_SHAPES])
def test_shapes(both, expression):
    pairs = TWO_SHAPES.get(expression) or [(each, None) for each in ONE_SHAPE[expression]]
    ours, theirs = map(rounded, both(f"ST_AsText({expression})", pairs))
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []


def test_fractions_paths_and_distances(both):
    ours, theirs = both("ST_LineLocatePoint(a, b)", product(LINES[:4], POINTS[:2]))
    assert dict(ours) == pytest.approx(dict(theirs))
    ours, theirs = both("(ST_Dump(a)).path", [(each, None) for each in ALL])
    assert ours == theirs
    ours, theirs = both("(SELECT count(part.geom) FROM ST_Dump(a) AS part)", [(each, None) for each in ALL])
    assert dict(ours) == dict(theirs)
    ours, theirs = both(
        "ST_DWithin_m(a, b, 150000)",
        product(ALL, [*POINTS, None]),
        "ST_DWithin(a::geography, b::geography, 150000)",
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "expression, said",
    [
        ("ST_LineSubstring(a, 0.7, 0.2)", "smaller one first"),
        ("ST_LineInterpolatePoint(a, 2)", "from 0 to 1"),
        ("ST_LineInterpolatePoint(b, 0.5)", "not a POINT"),
        ("ST_MakeLine(a)", "needs an order"),
    ],
)
def test_what_makes_no_sense_is_refused(both, expression, said):
    with pytest.raises(PipelineError, match=said):
        both(expression, [(LINES[0], POINTS[0])])
