import numpy as np
import pyarrow as pa
import pytest
import shapely
from pyproj import Geod, Transformer

from osm_pipeline.spatial.binding import add_functions
from osm_pipeline.store.database import Database

GEOD = Geod(ellps="WGS84")


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with Database.open(tmp_path_factory.mktemp("nearby") / "empty.duckdb") as db:
        add_functions(db)
        yield db


def pairs(db, left, right, metres):
    tables = {
        name: pa.table({"key": range(len(shapes)), "wkb": pa.array(shapely.to_wkb(shapes), pa.binary())})
        for name, shapes in (("one", left), ("other", right))
    }
    side = "SELECT key AS feature_key, ST_GeomFromWKB(wkb) AS geom FROM {}"
    query = f"WITH a AS ({side.format('one')}), b AS ({side.format('other')}) FROM nearby(a, b, ?)"
    rows = db.rows(query, [metres], **tables)
    assert len({row[:2] for row in rows}) == len(rows)
    return {(a, b): distance for a, b, distance in rows}


def scattered(chance, lon, lat, count, metres):
    turns, ways = chance.uniform(0, 360, count), metres * np.sqrt(chance.uniform(0, 1, count))
    return np.stack(GEOD.fwd(np.full(count, lon), np.full(count, lat), turns, ways)[:2], axis=1)


@pytest.mark.parametrize("metres", [30, 10_000])
@pytest.mark.parametrize("lon, lat", [(0, 0), (1.5, 42.5), (180, -17), (-180, 71), (20, 88), (0, -90)])
def test_points_agree_with_geodesics(db, lon, lat, metres):
    chance = np.random.default_rng(1)
    left, right = (scattered(chance, lon, lat, 150, 4 * metres) for _ in range(2))
    true = GEOD.inv(*np.repeat(left, 150, axis=0).T, *np.tile(right, (150, 1)).T)[2].reshape(150, 150)
    found = pairs(db, shapely.points(left), shapely.points(right), metres)
    assert len(found) > 500 and {*zip(*np.nonzero(true < metres * 0.999), strict=True)} <= found.keys()
    assert found == pytest.approx({pair: true[pair] for pair in found}, rel=1e-3)


@pytest.mark.parametrize("metres", [0, 500])
@pytest.mark.parametrize("lon, lat", [(10, 0), (-70, 65)])
def test_lines_and_polygons_of_any_size_agree_with_trying_every_pair(db, lon, lat, metres):
    chance = np.random.default_rng(2)

    def shapes():
        for centre in scattered(chance, lon, lat, 90, 30_000):
            points = scattered(chance, *centre, 5, chance.choice([50, 2000, 25_000]))
            hull = shapely.multipoints(points).convex_hull
            ring = hull - hull.centroid.buffer(hull.length / 20)
            mixed = shapely.GeometryCollection([shapely.Point(points[0]), shapely.LineString(points[1:])])
            yield (shapely.LineString(points), ring, shapely.multipoints(points), mixed)[chance.integers(4)]

    left, right = np.array([*shapes()]), np.array([*shapes()])
    found = pairs(db, left, right, metres)
    if not metres:
        assert found == dict.fromkeys(
            zip(*np.nonzero(shapely.intersects(left[:, None], right)), strict=True), 0
        )
        return
    flat = Transformer.from_crs(4326, f"+proj=aeqd +lon_0={lon} +lat_0={lat} +ellps=WGS84", always_xy=True)
    a, b = (
        shapely.transform(shapely.segmentize(s, 0.005), flat.transform, interleaved=False)
        for s in (left, right)
    )
    true = shapely.distance(a[:, None], b)
    assert len(found) > 100 and {*zip(*np.nonzero(true < metres - 1), strict=True)} <= found.keys()
    assert found == pytest.approx({pair: true[pair] for pair in found}, rel=1e-3, abs=0.3)
    some = pairs(db, left[:20], right[:30], metres)
    assert some == {(a, b): distance for (a, b), distance in found.items() if a < 20 and b < 30}


def test_missing_and_empty_shapes_have_no_pairs(db):
    shapes = [None, shapely.Point(), shapely.Point(1, 2), shapely.GeometryCollection()]
    assert pairs(db, shapes, shapes, 10) == {(2, 2): 0}
    assert pairs(db, shapes, np.array([], object), 10) == {}


@pytest.mark.parametrize("metres", [-1, 100_001, float("nan")])
def test_an_impossible_distance_is_refused(db, metres):
    with pytest.raises(Exception, match="from 0 to 100,000 metres"):
        pairs(db, [shapely.Point(1, 2)], [shapely.Point(1, 2)], metres)


def test_a_large_invalid_polygon_stops_nothing(db):
    bow_tie = shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)])
    assert pairs(db, [bow_tie], shapely.points([(0.1, 0.5), (0.5, 0.1)]), 10) == {(0, 0): 0}
