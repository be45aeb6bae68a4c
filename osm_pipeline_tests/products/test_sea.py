"""The sea, against coasts whose land and water are known."""

import random

import numpy as np
import osmium
import pytest
import shapely

from osm_pipeline_tests.products.outputs import checked, in_order, refreshed
from osm_pipeline_tests.town import announce, load

ONLY_THE_SEA = "sea.enabled = true\n" + "".join(
    f"{name}.enabled = false\n" for name in ("tiles", "neighbours", "statistics")
)
BOX = (10, 40, 13, 42)
# From west to east, so the land is in the north.
COAST = [(9.9 + step / 10, 41 + step % 2 / 50) for step in range(33)]


def ways_along(points, nodes_each, first=1, tags="natural=coastline"):
    """The lines of the nodes, and those of the ways."""
    is_closed = points[0] == points[-1]
    ids = [100 * first + number % (len(points) - is_closed) for number in range(len(points))]
    nodes = [f"n{id} v1 x{x:.7f} y{y:.7f}" for id, (x, y) in dict(zip(ids, points, strict=True)).items()]
    runs = (ids[start : start + nodes_each] for start in range(0, len(ids) - 1, nodes_each - 1))
    return nodes, [
        f"w{first + n} v1 T{tags} N{','.join(f'n{id}' for id in run)}" for n, run in enumerate(runs)
    ]


def ring(x, y, size, first, nodes_each=5, **options):
    """Anticlockwise, or clockwise if the size is negative."""
    corners = [(x, y), (x + abs(size), y), (x + abs(size), y + abs(size)), (x, y + abs(size)), (x, y)]
    nodes, ways = ways_along(corners[:: 1 if size > 0 else -1], nodes_each, first, **options)
    return nodes + ways


def turned(way, version=2):
    id, _, tags, nodes = way.split()
    return f"{id} v{version} {tags} N{','.join(reversed(nodes[1:].split(',')))}"


def start(town, lines, box=BOX, settings=""):
    town.configure(ONLY_THE_SEA + settings)
    header, path = osmium.io.Header(), town.folder / "coast.osm.pbf"
    if box:
        header.add_box(osmium.osm.Box(*box))
    with osmium.SimpleWriter(path, header=header) as writer:
        osmium.apply(osmium.io.FileBuffer("\n".join([*in_order(*lines), ""]).encode(), "opl"), writer)
    announce(town.feed, 0, [])
    load(town.home, path, feed=town.feed, sequence=0)
    return refreshed(town)["sea_polygon"]


def sea_of(town):
    cells = shapely.from_wkb([wkb for (wkb,) in town.rows("SELECT ST_AsWKB(geom) FROM sea_polygon")])
    assert shapely.is_valid(cells).all()
    return shapely.union_all(cells)


def problems(town):
    return town.rows("SELECT problem, feature_key // 10 FROM coastline_problem ORDER BY ALL")


def error_of(town, truth):
    return sea_of(town).symmetric_difference(truth & shapely.box(*BOX)).buffer(-1e-7)


SOUTH = shapely.Polygon([*COAST, (14, 39), (9, 39)])


@pytest.mark.parametrize("nodes_each", [2, 12])
def test_a_reversed_or_missing_way_does_no_harm_beyond_its_place(town, nodes_each):
    nodes, ways = ways_along(COAST, nodes_each)
    assert start(town, nodes + ways).warning is None
    assert error_of(town, SOUTH).is_empty
    town.apply(turned(ways[middle := len(ways) // 2]))
    assert f"way/{middle + 1} is reversed" in checked(town)["sea_polygon"].warning
    assert error_of(town, SOUTH).is_empty
    town.apply(f"w{middle + 1} v3 dD")
    assert f"way/{middle}" in checked(town)["sea_polygon"].warning
    assert error_of(town, SOUTH).difference(shapely.box(10.9, 40.6, 12.4, 41.4)).is_empty
    town.apply(ways[middle].replace("v1", "v4"))
    assert checked(town)["sea_polygon"].scope == "partial"
    assert error_of(town, SOUTH).is_empty and problems(town) == []


def test_islands_lakes_and_lagoons(town):
    nodes, ways = ways_along(COAST, 12)
    islands = [*ring(10.1, 40.1, 0.5, 10), *ring(11, 40.5, 0.01, 20, 3), *ring(12, 40.5, -0.01, 30)]
    area = ring(12.5, 40.5, 0.01, 40, tags="natural=coastline,place=island")
    water = [*ring(10.2, 40.2, -0.1, 50), *ring(12, 41.5, -0.1, 60)]
    start(town, [*nodes, *ways, *islands, *area, *water, *ring(11, 41.5, 0.01, 70)])
    land = [shapely.box(x, 40.5, x + 0.01, 40.51) for x in (11, 12, 12.5)] + [
        shapely.box(10.1, 40.1, 10.6, 40.6)
    ]
    truth = (
        SOUTH - shapely.union_all(land)
        | shapely.box(10.2, 40.2, 10.3, 40.3)
        | shapely.box(12, 41.5, 12.1, 41.6)
    )
    assert error_of(town, truth).is_empty
    town.apply(turned(area[-1]))
    result = checked(town)["sea_polygon"]
    assert (result.scope, result.size) == ("partial", 1)
    assert problems(town) == [("on_land", 70), ("reversed", 30), ("reversed", 40)]


def test_without_a_coast_the_settlements_say_whether_a_ring_is_an_island(town):
    start(town, [*ring(11, 41, 0.01, 1), "n1 v1 Tplace=village x11.005 y41.005"])
    assert error_of(town, shapely.box(*BOX) - shapely.box(11, 41, 11.01, 41.01)).is_empty
    nodes, stray = ways_along([(12, 41), (12.1, 41.01)], 2, 5)
    town.apply("n2 v1 Tplace=village x10.5 y41.5", "n3 v1 Tplace=town x12.5 y40.5", *nodes, *stray)
    checked(town)
    assert sea_of(town).is_empty and problems(town) == [("on_land", 1), ("stray", 5)]


VILLAGES = [
    f"n{1 + n} v1 Tplace=village x{10.2 + 0.3 * (n % 9):.1f} y{41.2 + 0.3 * (n // 9):.1f}" for n in range(27)
]


def test_villages_show_which_of_two_ways_is_reversed(town):
    nodes, ways = ways_along(COAST, 20)
    start(town, [*nodes, turned(ways[0]), ways[1]])
    town.apply(*VILLAGES)
    checked(town)
    assert error_of(town, SOUTH).is_empty and problems(town) == [("reversed", 1)]


def test_a_stray_piece_floods_nothing_but_a_short_coast_has_its_sea(town):
    start(town, VILLAGES)
    for number, piece in enumerate(
        ([(11.01, 40.001), (11, 40.002)], [(9.999, 41.4), (10.005, 41.401)]), start=1
    ):
        town.apply(*(line for lines in ways_along(piece, 2, number) for line in lines))
    assert "leads nowhere" in refreshed(town)["sea_polygon"].warning
    assert sea_of(town).area < 0.01
    town.apply("w1 v2 dD", "w2 v2 dD", *(line for lines in ways_along(COAST[15:17], 2, 3) for line in lines))
    checked(town)
    places = [(11.45, 40.9), (11.45, 41.1), *((10.2 + 0.3 * n, 41.5) for n in range(9))]
    assert shapely.contains_xy(sea_of(town), *np.transpose(places)).tolist() == [True] + [False] * 10


@pytest.mark.parametrize("is_split", [True, False])
def test_an_island_across_180_degrees(town, is_split):
    west = [(180, -16.8), (179.5, -16.8), (179.5, -17), (180, -17)]
    east = [(-180, -17), (-179.8, -17), (-179.8, -16.8), (-180, -16.8)]
    parts = [(west, 4, 1), (east, 4, 2)] if is_split else [([*west[1:3], *east[1:3], west[1]], 5, 1)]
    corners = ["n1 v1 x178 y-18", "n2 v1 x-179 y-16"]
    start(
        town, [*corners, *(line for part in parts for lines in ways_along(*part) for line in lines)], box=None
    )
    places = [(179.7, -16.9), (-179.9, -16.9), (0, -16.9), (178.5, -17.5), (-179.5, -16.9), (179.99, -17.1)]
    assert shapely.contains_xy(sea_of(town), *np.transpose(places)).tolist() == [False] * 3 + [True] * 3


def test_an_input_takes_the_place_of_the_coastlines(town):
    town.configure("")
    water = town.home.path / "water.csv"
    water.write_text('wkt\n"POLYGON ((-60 0, 11 0, 11 60, -60 60, -60 0))"\n')
    start(town, ring(10.5, 41, 0.01, 1), settings='sea.input = "water"\ninputs.water.file = "water.csv"')
    assert error_of(town, shapely.box(0, 0, 11, 60)).is_empty


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_random_damage_it_equals_its_rebuild_and_so_do_its_tiles(town, seed):
    chance = random.Random(seed)
    nodes, ways = ways_along(COAST, chance.choice([2, 3, 6]))
    lines = [*nodes, *ways, *VILLAGES[: 9 * seed]]
    for number in range(6):
        size = chance.choice([0.01, 0.1, 0.5])
        lines += ring(
            chance.uniform(10, 13), chance.uniform(40, 42), size, 40 + 5 * number, chance.choice([2, 5])
        )
    layer = "tilesets.own.layers.ocean = { sql = 'SELECT geom, 12 AS max_zoom FROM sea_polygon', buffer = 0 }"
    start(town, lines, settings=layer)
    for version in range(2, 14):
        edits = []
        for line in chance.sample([each for each in lines if each[0] == chance.choice("nww")], 2):
            id, _, *rest = line.split()
            if id[0] == "n":
                x, y = (float(each[1:]) + chance.gauss(0, chance.choice([0.01, 0.3])) for each in rest[-2:])
                edits.append(f"{id} v{version} {' '.join(rest[:-2])} x{x:.7f} y{y:.7f}")
            else:
                edits.append(
                    chance.choice(
                        [turned(line, version), f"{id} v{version} dD", line.replace("v1", f"v{version}")]
                    )
                )
        town.apply(*edits)
        assert checked(town)["sea_polygon"].scope != "full"
        faults = town.rows("FROM coastline_problem ORDER BY ALL")
    refreshed(town, full=True)
    assert town.rows("FROM coastline_problem ORDER BY ALL") == faults
