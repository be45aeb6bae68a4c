"""A feature counts in each area that covers its point, whether or not the areas nest."""

import os
import random
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import shapely

from osm_pipeline import Pipeline, Reader
from osm_pipeline.features.areas import Areas
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import missing, shared
from osm_pipeline_tests.products.outputs import in_order, polygon
from osm_pipeline_tests.releases import released
from osm_pipeline_tests.town import announce, square

ONLY_STATISTICS = "tiles.enabled = false\nneighbours.enabled = false\n"
SHOPS = "SELECT name, features FROM area_ranking WHERE class_key = 'shop' ORDER BY name"


def area(number, level, name, west, south, size):
    return polygon(number, f"boundary=administrative,admin_level={level},name={name}", west, south, size)


# The town's own point lies in East, and its shop in West.
COUNTIES = in_order(
    *(*area(1, 6, "West", 0, 0, 4), *area(2, 6, "East", 4, 0, 4), *area(3, 8, "Town", 3.5, 1, 2)),
    "n1 v1 Tshop=bakery x3.7 y2",
)


def rows(home, sql):
    with Reader(home) as reader:
        frame = reader.sql(sql).astype(object)
        return [*frame.where(frame.notna(), None).itertuples(index=False, name=None)]


def assert_as_shapely_has_it(home):
    """Returns the pairs of a feature and an area."""
    areas = rows(home, "SELECT area_key, admin_level, geom FROM dim_area")
    areas = [(key, level, shapely.from_wkb(bytes(wkb))) for key, level, wkb in areas]
    shapely.prepare([shape for *_, shape in areas])
    features = """SELECT feature_key, class_key, admin_level, point_lon, point_lat,
                         coalesce(length_m, 0), coalesce(area_m2, 0) FROM fact_feature"""
    pairs, totals = [], defaultdict(lambda: [0, 0, 0])
    for key, kind, own_level, lon, lat, length, size in rows(home, features):
        point = shapely.Point(lon, lat)
        found = [each for each, level, shape in areas if level < (own_level or 99) and shape.covers(point)]
        pairs += [(key, each) for each in found]
        measures = (1, length, size) if kind != "boundary" and not own_level else (1, 0, 0)
        for each in found or [None]:
            totals[each, kind] = [a + b for a, b in zip(totals[each, kind], measures, strict=True)]
    assert rows(home, "SELECT feature_key, area_key FROM covering_area ORDER BY ALL") == sorted(pairs)
    ranking = (
        "SELECT area_key, class_key, features, length_m, area_m2 FROM area_ranking WHERE class_key NOT NULL"
    )
    ranked = {(key, kind): sums for key, kind, *sums in rows(home, ranking)}
    assert ranked == {group: pytest.approx(sums, abs=0.4) for group, sums in totals.items()}
    return pairs


def test_a_shop_counts_in_its_own_county_and_only_what_changed_is_tested(town, monkeypatch):
    def step(*lines):
        tested.clear()
        town.announce(*lines)
        town.pipeline.update()
        assert rows(town.home.path, "FROM shops ORDER BY name") == rows(town.home.path, SHOPS)
        return rows(town.home.path, SHOPS), sorted(tested)

    def noting(self, features):
        tested.extend(features["feature_key"].to_pylist())
        return all_covering(self, features)

    tested, all_covering = [], Areas.all_covering
    monkeypatch.setattr(Areas, "all_covering", noting)
    town.configure(f"""{ONLY_STATISTICS}[products.shops]
        sql = '''SELECT area.name, count(*) FROM all_shop JOIN covering_area AS area USING (feature_key)
                 GROUP BY 1'''
        [[edges]]\nupstream = "area_ranking"\ndownstream = "shops"\nrule = "global"
        [[edges]]\ndownstream = "shops"\nrule = "global"\nclasses = ["shop"]""")
    town.load(*COUNTIES)
    assert step()[0] == [("Town", 1), ("West", 1)]
    assert step("n1 v2 Tshop=bakery x4.1 y2") == ([("East", 1), ("Town", 1)], [11])
    assert step("n1 v3 Tshop=bakery x4 y2") == ([("East", 1), ("Town", 1), ("West", 1)], [11])
    assert step("n21 v2 x9 y0") == ([("East", 1), ("Town", 1), ("West", 1)], [11, 12, 22, 32])

    town.rows("DELETE FROM internal.area_exception")
    assert "count in other areas" in str(town.pipeline.reconcile(deep=True).details)
    town.announce("n1 v4 Tshop=bakery x3.7 y2")
    town.pipeline.update(no_refresh=True)
    assert "area_ranking, which lags" in run(town.home, "sql", "FROM covering_area", code=3).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    ["", 'history.granularity = "change_set"\n', 'region = "0.3,0.3,0.52,0.52"\nbuffer_km = 100\n'],
    ids=["plain", "no old rows", "region"],
)
@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "1"))))
def test_whatever_the_borders_do_the_counts_are_right(town, settings, seed):
    chance = random.Random(f"{seed}{settings}")

    def place():
        return f"x{chance.randrange(17) / 20} y{chance.randrange(17) / 20}"

    def some_area(number, version):
        west, south = (chance.randrange(6) / 10 for _ in range(2))
        nodes, ring = square(10 * number, west, south, chance.randrange(2, 6) / 10)
        rings[number] = ring
        return [each.replace(" v1 ", f" v{version} ") for each in nodes]

    def level(number, version):
        tags = f"boundary=administrative,admin_level={chance.randrange(2, 7)}"
        return f"w{number} v{version} T{tags} {rings[number]}"

    def edit(version):
        number, shop = chance.randrange(1, 10), chance.randrange(100, 160)
        return chance.choice(
            [
                lambda: some_area(number, version),
                lambda: [f"n{10 * number + chance.randrange(4)} v{version} {place()}"],
                lambda: [level(number, version)],
                lambda: [f"w{number} v{version} Tname=none {rings[number]}"],
                lambda: [f"n{shop} v{version} T{chance.choice(['shop=tea', 'amenity=bar'])} {place()}"],
            ]
        )()

    rings = {}
    town.configure(settings + ONLY_STATISTICS)
    town.load(
        *in_order(
            *(line for number in range(1, 10) for line in (*some_area(number, 1), level(number, 1))),
            *(f"n{number} v1 Tshop=tea {place()}" for number in range(100, 160)),
            *(f"w{number} v1 Thighway=path Nn{number},n{number + 1}" for number in range(100, 159, 2)),
        )
    )
    for _ in range(6):
        for _ in range(chance.randrange(1, 3)):
            town.announce(*edit(town.sequence + 2))
        town.pipeline.update()
        assert_as_shapely_has_it(town.home.path)
    assert town.pipeline.reconcile(deep=True).details == []


@pytest.mark.slow
def test_andorra_is_counted_as_shapely_counts_it(tmp_path):
    (tmp_path / "osm_pipeline.toml").write_text(ONLY_STATISTICS)
    Pipeline(tmp_path).load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"))
    for sequence in (2, 4):
        Pipeline(tmp_path).update(until=sequence)
    assert len(assert_as_shapely_has_it(tmp_path)) > 10_000


@pytest.mark.slow
def test_the_releases_counts_are_corrected_and_duckdb_1_5_reads_them(town):
    if not (old_duckdb := Path(sys.prefix) / "duckdb-1.5").exists():
        missing("DuckDB 1.5 (`make install` puts it in the environment)")
    town.configure(ONLY_STATISTICS)
    announce(town.feed, 0, [])
    released(2, town.home, ("load", town.extract(*COUNTIES), "--feed", town.feed))
    assert rows(town.home.path, SHOPS) == [("East", 1), ("Town", 1)]
    town.pipeline.update()
    assert rows(town.home.path, SHOPS) == [("Town", 1), ("West", 1)]
    script = f"""import duckdb; duckdb.sql("ATTACH '{town.home.published_file}' AS map (READ_ONLY)")
print(duckdb.sql("SELECT name FROM map.covering_area WHERE feature_key = 11 ORDER BY 1").fetchall())"""
    environment = {**os.environ, "PYTHONPATH": str(old_duckdb)}
    said = subprocess.check_output([sys.executable, "-P", "-c", script], env=environment, text=True)
    assert said == "[('Town',), ('West',)]\n"
