import json
import re

import pytest
import shapely

from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.town import load


def agrees(expected, built):
    for area in expected:
        wkt = built.get((area["from_type"], area["from_id"]))
        if area["wkt"] == "INVALID":
            if wkt:
                return False
        elif not (wkt and same_rings(shapely.from_wkt(wkt), shapely.from_wkt(area["wkt"]))):
            return False
    return True


def same_rings(built, expected):
    return built.is_valid and built.equals(expected if expected.is_valid else shapely.make_valid(expected))


@pytest.mark.parametrize("decade", range(70, 80))
def test_osm_testdata_cases(town, decade):
    cases = sorted(shared("multipolygons").glob(f"{decade}?.osm"))
    assert cases
    # Each case has ids and a place of its own, so one file can hold ten.
    bodies = (re.search(r"<osm[^>]*>(.*)</osm>", case.read_text(), re.DOTALL)[1] for case in cases)
    merged = town.folder / "cases.osm"
    merged.write_text(f'<osm version="0.6">{"".join(bodies)}</osm>')
    load(town.home, merged)
    rows = town.rows("SELECT osm_type, osm_id, ST_AsText(geom) FROM fact_feature WHERE area_m2 IS NOT NULL")
    built = {(kind, id): wkt for kind, id, wkt in rows}
    failed = []
    for case in cases:
        variants = json.loads(case.with_suffix(".json").read_text())["areas"]
        is_invalid = any(area["wkt"] == "INVALID" for area in variants["default"])
        if not any(
            agrees(areas, built) for areas in (variants.values() if is_invalid else [variants["default"]])
        ):
            failed.append(case.stem)
    assert failed == []


def test_there_are_eighty_cases():
    assert len(list(shared("multipolygons").glob("7??.osm"))) == 80
