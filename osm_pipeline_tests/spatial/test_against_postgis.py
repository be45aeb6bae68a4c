"""The manual's own spatial examples and every function, on Andorra, against real PostGIS."""

from collections import Counter, defaultdict
from datetime import date, timedelta

import psycopg
import pytest
import shapely

from osm_pipeline import Pipeline, Reader
from osm_pipeline.config.home import Home
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.postgres import running_postgres
from osm_pipeline_tests.test_manual import ROOT, blocks, follow

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("postgis")]

SPATIAL, IN_PYTHON, TABLES = (
    ROOT / "docs" / f"{name}.md" for name in ("spatial", "python-products", "tables")
)
PAIRS = """
    FROM (SELECT feature_key AS one, geom AS a FROM fact_feature WHERE feature_key % 90 = 2) AS x
    JOIN (SELECT feature_key AS other, geom AS b FROM fact_feature WHERE feature_key % 40 IN (1, 2)) AS y
      ON a && b
"""
SINGLES = (
    "FROM (SELECT feature_key AS one, 0 AS other, geom AS a FROM fact_feature WHERE osm_id % 5 = 0) AS x"
)


def example(page, word):
    (text,) = (text for language, text in blocks(page) if language == "sql" and word in text)
    return text


@pytest.fixture(scope="module")
def andorra(tmp_path_factory):
    """After its 52 diffs, one by one. The spatial products are compared with a rebuild after each."""
    home, scopes = Home(tmp_path_factory.mktemp("andorra")), Counter()
    pipeline = Pipeline(home.path)
    pipeline.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"), no_refresh=True)
    follow(SPATIAL, home)
    home.settings_file.write_text("tiles.enabled = false\n" + home.settings_file.read_text())
    for sequence in range(1, 53):
        result = pipeline.update(until=sequence, no_publish=True)
        scopes.update((each.product, each.scope) for each in result.refreshed)
        with open_store(Home(home.path)) as store:
            states = ProductStates(store)
            assert (states.lagging(), states.differences()) == ([], {})
    for name in ("riverside_buildings", "feature_in_area"):
        assert scopes[name, "partial"] > 25 and not scopes[name, "full"]
    pipeline.refresh()
    return home


@pytest.fixture(scope="module")
def ours(andorra):
    with Reader(andorra.path) as reader:
        yield lambda query: list(reader.sql(query).itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def theirs(ours):
    with running_postgres() as url, psycopg.connect(url, autocommit=True) as db:
        db.execute("""
            CREATE EXTENSION postgis;
            CREATE TABLE fact_feature (
                feature_key bigint, osm_type text, osm_id bigint, name text, class_key text,
                is_building bool, is_road bool, is_river bool, admin_level int, geom geometry)
        """)
        rows = ours("""
            SELECT feature_key, osm_type, osm_id, coalesce(name, ''), class_key, 'building' IN classes,
                   'highway' IN classes, coalesce(tags['waterway'] = 'river', false),
                   coalesce(admin_level, 0), hex(ST_AsWKB(geom))
            FROM fact_feature
        """)
        with db.cursor().copy("COPY fact_feature FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        db.execute("""
            UPDATE fact_feature SET geom = ST_SetSRID(geom, 4326);
            CREATE INDEX ON fact_feature USING gist (geom);
            CREATE INDEX ON fact_feature USING gist ((geom::geography)); ANALYZE
        """)
        yield lambda query: db.execute(query).fetchall()


def by_pair(run, expression, source):
    return {(one, other): value for one, other, value in run(f"SELECT one, other, {expression} {source}")}


@pytest.mark.parametrize(
    "name",
    ["Intersects", "Contains", "Within", "Covers", "CoveredBy", "Touches", "Crosses", "Overlaps", "Equals"],
)
def test_predicates(ours, theirs, name):
    query = f"SELECT one, other {PAIRS} WHERE ST_{name}(a, b) ORDER BY 1, 2"
    assert ours(query) == theirs(query) != []


@pytest.mark.parametrize(
    "expression",
    [
        *(f"ST_{name}(a, b)" for name in ("Intersection", "Difference", "Union")),
        *(f"ST_{name}(a)" for name in ("Centroid", "PointOnSurface", "Boundary", "ConvexHull", "MakeValid")),
        "ST_GeomFromGeoJSON(ST_AsGeoJSON(a))",
        "ST_GeomFromText(ST_AsText(a))",
        "ST_Transform(a, 25831)",
        "ST_MakeEnvelope(ST_X(ST_Centroid(a)), ST_Y(ST_Centroid(a)), 2, 43)",
    ],
)
def test_new_shapes(ours, theirs, expression):
    source = PAIRS if "b)" in expression else SINGLES
    mine, other = (by_pair(run, f"ST_AsText({expression})", source) for run in (ours, theirs))
    shared_keys = sorted(
        mine.keys() & other.keys()
    )  # PostGIS rounds its boxes outwards, so it has more pairs
    a, b = (shapely.normalize(shapely.from_wkt([each[key] for key in shared_keys])) for each in (mine, other))
    filled = ~shapely.is_empty(a)
    assert filled.sum() > 300 and (filled == ~shapely.is_empty(b)).all()
    assert shapely.hausdorff_distance(a[filled], b[filled]).max() < (
        1e-3 if "Transform" in expression else 1e-8
    )
    assert shapely.area(a) == pytest.approx(shapely.area(b), rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(
    "mine, other",
    [
        ("ST_Length_m(a)", "ST_Length(a::geography)"),
        ("ST_Area_m2(a)", "ST_Area(a::geography)"),
        ("ST_Area_m2(ST_Buffer_m(a, 25))", "ST_Area(ST_Buffer(a::geography, 25, 'quad_segs=32'))"),
        (
            "ST_Distance_m(a, ST_Point(1.52, 42.5))",
            "ST_Distance(a::geography, ST_Point(1.52, 42.5)::geography)",
        ),
    ],
)
def test_measures(ours, theirs, mine, other):
    source = SINGLES
    if "Buffer" in mine:  # older releases of GEOS leave a false hole in the buffer of a small closed line
        source += " WHERE ST_Dimension(a) <> 1 OR NOT ST_IsEmpty(ST_Boundary(a))"
    assert by_pair(ours, mine, source) == pytest.approx(by_pair(theirs, other, source), rel=1e-3, abs=0.01)


def test_simplified_lines_and_the_union_aggregate(ours, theirs):
    query = f"SELECT sum(ST_NPoints(ST_Simplify(a, 0.0001))) {SINGLES} WHERE ST_Dimension(a) = 1"
    assert ours(query)[0][0] == pytest.approx(theirs(query)[0][0], rel=1e-3)
    source = "FROM fact_feature WHERE class_key IN ('building', 'landuse') GROUP BY class_key"
    united = dict(theirs(f"SELECT class_key, ST_Area(ST_Union(geom)::geography) {source}"))
    assert dict(ours(f"SELECT class_key, ST_Area_m2(ST_Union_Agg(geom)) {source}")) == pytest.approx(
        united, rel=1e-3
    )


def test_buildings_near_a_river(ours, theirs):
    expected = theirs("""
        SELECT b.feature_key, min(ST_Distance(b.geom::geography, r.geom::geography))
        FROM fact_feature AS b JOIN fact_feature AS r ON ST_DWithin(b.geom::geography, r.geom::geography, 100)
        WHERE b.is_building AND r.is_river GROUP BY 1
    """)
    assert len(expected) > 700
    for query in (example(SPATIAL, "nearby("), "FROM riverside_buildings"):
        assert dict(ours(query)) == pytest.approx(dict(expected), rel=1e-3, abs=0.02)


def test_features_that_intersect(ours, theirs):
    assert ours(
        "SELECT left_key, right_key FROM nearby(class_highway, fact_feature, 0) ORDER BY 1, 2"
    ) == theirs("""
        SELECT a.feature_key, b.feature_key FROM fact_feature AS a JOIN fact_feature AS b
        ON ST_Intersects(a.geom, b.geom)
        WHERE a.class_key = 'highway' ORDER BY 1, 2
    """)


@pytest.mark.parametrize(
    "word, part",
    [
        ("covering_area", "CASE WHEN ST_Covers(area.geom, point) THEN road.geom END"),
        ("feature_in_area", "ST_Intersection(road.geom, area.geom)"),
    ],
    ids=["whole", "split"],
)
def test_road_length_by_parish(ours, theirs, word, part):
    points = ours("SELECT feature_key, point_lon, point_lat FROM class_highway")
    expected = theirs(f"""
        SELECT area.name, sum(ST_Length(({part})::geography)) / 1000
        FROM (VALUES {", ".join(map(str, points))}) AS p(feature_key, x, y)
             JOIN fact_feature AS road USING (feature_key),
             ST_Point(x, y, 4326) AS point, fact_feature AS area
        WHERE area.admin_level = 7 AND ST_Intersects(road.geom, area.geom) GROUP BY 1
    """)
    found = {name: km for name, level, km in ours(example(SPATIAL, word)) if level == 7}
    assert len(found) == 7 and found == pytest.approx(dict(expected), rel=1e-4)


def test_buildings_by_week(ours, theirs):
    weeks = defaultdict(dict)
    for week, area, buildings in ours(
        f"SELECT week::VARCHAR, coalesce(area_key, 0), buildings FROM ({example(TABLES, 'feature_counts')})"
    ):
        weeks[date.fromisoformat(week)][area] = buildings
    assert len(weeks) >= 52
    for week, counts in weeks.items():
        then = f"features_at_source_time('{week + timedelta(days=6)} 23:59:59.999999Z')"
        assert counts == dict(
            ours(f"SELECT coalesce(area_key, 0), count(*) FROM {then} WHERE 'building' IN classes GROUP BY 1")
        )
    assert [(sum(weeks[max(weeks)].values()),)] == theirs(
        "SELECT count(*) FROM fact_feature WHERE is_building"
    )


def test_the_pieces_of_the_road_network(andorra, ours, theirs):
    settings = andorra.settings_file.read_text()
    follow(IN_PYTHON, andorra)
    expected = theirs("""
        SELECT min(feature_key), count(*)
        FROM (SELECT feature_key, ST_ClusterDBSCAN(ST_Points(geom), 0, 1) OVER () AS piece
              FROM fact_feature WHERE is_road AND ST_Dimension(geom) = 1) AS roads
        GROUP BY piece
    """)
    found = {piece: roads for piece, roads, _ in ours(example(IN_PYTHON, "road_pieces"))}
    andorra.settings_file.write_text(settings)
    Pipeline(andorra.path).refresh()
    assert len(found) > 10 and found == dict(expected)
