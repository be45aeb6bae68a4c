import json
import subprocess

import pytest
import shapely
from hypothesis import given, seed, settings

from osm_pipeline.config.home import Home
from osm_pipeline.features import rebuild, row_inputs
from osm_pipeline.sources.files import extract
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.histories import histories
from osm_pipeline_tests.needs import program, shared
from osm_pipeline_tests.town import BARE, Town, contents, features_of, load, update


@pytest.mark.parametrize("examples", [3, pytest.param(12, marks=pytest.mark.slow)])
def test_random_histories(tmp_path_factory, examples):
    @seed(examples)
    @settings(max_examples=examples)
    @given(histories(max_diffs=6))
    def check(history):
        town, fresh = Town(tmp_path_factory.mktemp("town")), Town(tmp_path_factory.mktemp("fresh"))
        town.load(*history.start)
        for lines in history.diffs:
            town.announce(*lines)
        update(town.home)
        assert town.pipeline.reconcile(**BARE).details == []
        fresh.load(*history.states[-1])
        assert contents(town.home) == contents(fresh.home)

    check()


def loaded(folder, extract, place):
    home = Home(folder)
    load(home, extract, feed=shared(place) / "updates")
    return home


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("andorra", marks=[pytest.mark.xdist_group("andorra"), pytest.mark.slow]),
        pytest.param("monaco", marks=pytest.mark.xdist_group("monaco")),
    ],
)
def place(request):
    return request.param


@pytest.fixture(scope="module")
def updated(place, tmp_path_factory):
    home = loaded(tmp_path_factory.mktemp(place), shared(place) / "before.osm.pbf", place)
    assert len(update(home).change_sets) == {"andorra": 52, "monaco": 29}[place]
    return home


def test_real_feeds_end_equal_to_a_fresh_load_however_it_is_batched(updated, place, tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "_BATCH_BYTES", 300_000)
    monkeypatch.setattr(rebuild, "_BATCH_ELEMENTS", 2_000)
    monkeypatch.setattr(row_inputs, "_BATCH_VERTICES", 30_000)
    assert contents(updated) == contents(loaded(tmp_path, shared(place) / "after.osm.pbf", place))


@pytest.mark.slow
def test_a_reload_in_many_batches_equals_the_diffs(updated, place, tmp_path, monkeypatch):
    home = loaded(tmp_path, shared(place) / "before.osm.pbf", place)
    monkeypatch.setattr(rebuild, "_BATCH_ELEMENTS", {"andorra": 500, "monaco": 5}[place])
    assert contents(loaded(home.path, shared(place) / "after.osm.pbf", place)) == contents(updated)


def test_geometry_and_tags_agree_with_osmium_export(updated, place):
    command = [
        program("osmium"),
        "export",
        "-f",
        "geojsonseq",
        "-a",
        "type,id",
        shared(place) / "after.osm.pbf",
    ]
    theirs = {}
    for record in subprocess.run(command, capture_output=True, check=True).stdout.split(b"\x1e")[1:]:
        feature = json.loads(record)
        tags, shape = feature["properties"], shapely.geometry.shape(feature["geometry"])
        theirs[tags.pop("@type"), tags.pop("@id"), shapely.get_dimensions(shape)] = shape, tags
    with open_store(updated) as store:
        rows = store.rows("SELECT osm_type, osm_id, ST_AsWKB(geom), tags FROM fact_feature")
    ours = set()
    for kind, id, wkb, tags in rows:
        shape = shapely.from_wkb(wkb)
        ours.add((kind, id))
        if kind == "relation" and tags.pop("type") in ("route", "waterway"):
            continue  # osmium builds no routes
        expected_shape, expected_tags = theirs[kind, id, shapely.get_dimensions(shape)]
        assert tags == expected_tags
        assert shape.equals(expected_shape), (kind, id)
    bookkeeping = (
        "created_by",
        "source",
        "note",
        "fixme",
        "FIXME",
        "comment",
        "area",
        "attribution",
        "converted_by",
    )
    left_out = [tags for (kind, id, _), (_, tags) in theirs.items() if (kind, id) not in ours]
    assert [tags for tags in left_out if not all(key.startswith(bookkeeping) for key in tags)] == []


@pytest.mark.slow
def test_all_four_macros_equal_fresh_loads_of_past_sequences(updated, place, tmp_path):
    diffs = sorted((shared(place) / "updates").glob("*/*/*.osc.gz"))
    first = {"andorra": 1, "monaco": 3047}[place]
    for count in {"andorra": (1, 25, 40), "monaco": (4,)}[place]:
        sequence, past = first + count - 1, tmp_path / f"{count}.osm.pbf"
        before = shared(place) / "before.osm.pbf"
        subprocess.run([program("osmium"), "apply-changes", before, *diffs[:count], "-o", past], check=True)
        home = Home(tmp_path / str(count))
        load(home, past, sequence=sequence)
        with open_store(updated) as store:
            sql = "SELECT change_set_id, applied_at, source_time FROM change_set WHERE sequence = ?"
            id, applied_at, source_time = store.rows(sql, [sequence])[0]
            expected = contents(home)["features"]
            assert features_of(store, f"features_at_sequence({sequence})") == expected
            assert features_of(store, f"features_at_change_set({id})") == expected
            assert features_of(store, f"features_as_of('{applied_at}')") == expected
            assert features_of(store, f"features_at_source_time('{source_time}')") == expected
