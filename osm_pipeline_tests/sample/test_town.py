import json
import subprocess
from collections import Counter

import osmium
import pytest
import shapely
from shapely.geometry import shape

from osm_pipeline.sample import write_sample
from osm_pipeline.sources.replication.feed import open_feed
from osm_pipeline.sources.replication.retry import FeedOptions
from osm_pipeline_tests.needs import program


def tool(*arguments):
    return subprocess.run([program("osmium"), *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("sample") / "new folder")


@pytest.fixture(scope="module")
def feed(sample):
    return open_feed(str(sample.feed), sample.feed, FeedOptions())


@pytest.fixture(scope="module")
def extracts(sample, feed, tmp_path_factory):
    """The town at each sequence, as osmium-tool makes it."""
    folder = tmp_path_factory.mktemp("steps")
    steps = [sample.extract]
    for sequence in range(1, 15):
        steps.append(folder / f"{sequence}.osm.pbf")
        tool("apply-changes", steps[-2], feed.fetch(sequence).path, "-o", steps[-1])
    return steps


def polygons(extract):
    features = json.loads(tool("export", extract, "-f", "geojson", "--geometry-types=polygon"))["features"]
    return [(feature["properties"], shape(feature["geometry"])) for feature in features]


def named_polygons(extract):
    return {tags["name"]: geometry for tags, geometry in polygons(extract) if "name" in tags}


def buildings(extract):
    return [geometry for tags, geometry in polygons(extract) if "building" in tags]


def test_the_feed_leads_to_the_after_extract(sample, extracts):
    before, applied, after = (tool("cat", x, "-f", "opl") for x in (extracts[0], extracts[14], sample.after))
    assert before != applied == after


def test_no_reference_ever_dangles(extracts):
    for extract in extracts:
        tool("check-refs", "--check-relations", extract)


def test_the_same_bytes_every_time(sample, tmp_path):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    write_sample(tmp_path)
    write_sample(tmp_path)
    assert contents(tmp_path) == contents(sample.extract.parent)


def test_headers_agree_with_the_feed(sample, feed):
    assert feed.head().sequence == len(sample.story) == 14
    for path, state in ((sample.extract, feed.state(0)), (sample.after, feed.head())):
        header = osmium.FileProcessor(path).header
        assert header.get("osmosis_replication_sequence_number") == str(state.sequence)
        assert header.get("osmosis_replication_timestamp") == f"{state.timestamp:%Y-%m-%dT%H:%M:%SZ}"
        assert header.get("osmosis_replication_base_url") == ""


def test_edits_are_signed_and_fall_within_their_diff(feed):
    most_versions = []
    for sequence in range(1, 15):
        diff = feed.fetch(sequence)
        versions = Counter()
        for element in osmium.FileProcessor(diff.path):
            assert feed.state(sequence - 1).timestamp < element.timestamp <= diff.timestamp
            assert element.version and element.changeset and element.user == f"sample_mapper_{element.uid}"
            versions[element.type_str(), element.id] += 1
        most_versions.append(max(versions.values(), default=0))
    assert most_versions == [1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1, 1]


def test_buildings_adjoin_but_do_not_overlap(sample):
    houses = buildings(sample.after)
    merged = shapely.union_all(houses)
    assert len(houses) > 500 > len(merged.geoms)
    assert merged.area == pytest.approx(sum(house.area for house in houses), rel=1e-6, abs=0)


def test_things_vanish_and_return(extracts):
    steps = {sequence: named_polygons(extracts[sequence]) for sequence in range(4, 12)}

    def absent(name):
        return [sequence for sequence, areas in steps.items() if name not in areas]

    assert absent("Old Tithe Barn") == list(range(5, 12))
    assert absent("Mirror Lake") == [7]
    assert absent("Town Park") == absent("Town Church") == [10]
    assert len(steps[8]["Mirror Lake"].geoms[0].interiors) == 1


def test_districts_fill_the_town_and_trade_buildings(extracts):
    in_lakeside = []
    for extract in extracts[8:10]:
        areas = named_polygons(extract)
        districts = [areas[name] for name in ("West End", "Old Town", "Lakeside")]
        assert shapely.union_all(districts).equals(areas["Sampleford"])
        in_lakeside.append(areas["Lakeside"].contains(buildings(extract)).sum())
    assert in_lakeside[0] - 30 > in_lakeside[1] > 0
