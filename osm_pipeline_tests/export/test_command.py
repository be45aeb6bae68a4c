import pytest

from osm_pipeline.config.home import Home
from osm_pipeline_tests.command import run


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("geoparquet --sequence 99", 3, "no change set for sequence 99"),
        ("geoparquet --change-set 99", 3, "it ends at 13"),
        ("geoparquet --since 99", 3, "it ends at 13"),
        ("geoparquet --since 5 --change-set 3", 2, "backwards"),
        ("geoparquet --as-of 1999-01-01", 3, "nothing at 1999-01-01"),
        ("geoparquet --as-of soon", 2, "not a time"),
        ("geoparquet --sequence 1 --change-set 2", 2, "one at most"),
        ("geoparquet --class bakery", 2, "Choose from boundary, building"),
        ("geoparquet --class x')--", 2, "has no class"),
        ("geoparquet --bbox town", 2, "not a box"),
        ("geoparquet --bbox 1,2,3", 2, "needs four"),
        ("geoparquet --bbox 3,1,2,4", 2, "wrong way round"),
        ("geoparquet --table vector_tiles", 2, "such as area_ranking, area_stats"),
        ("geoparquet --table area_stats --since 3", 2, "no history"),
        ("geoparquet --table area_stats --bbox 1,2,3,4", 2, "neither feature_key nor a geometry"),
        ("pmtiles --class shop", 2, "--class does not apply to pmtiles"),
        ("pmtiles --since 1", 2, "does not apply to pmtiles"),
        ("expiry --zoom 14-10", 2, "such as 10-16"),
        ("expiry --zoom 25", 2, "out of range"),
        ("expiry --from-sequence 4 --sequence 3", 2, "backwards"),
        ("expiry --from-sequence 4 --since 3", 2, "not both"),
    ],
)
def test_a_refused_export_leaves_no_file(sample, export, out, arguments, exit_code, message):
    assert message in export(sample, *arguments.split(), out, exit_code=exit_code)
    assert list(out.parent.glob("*")) == []


@pytest.mark.parametrize("kind", ["geoparquet", "pmtiles", "expiry", "openlineage"])
def test_places_that_cannot_be_written_and_homes_with_nothing_to_read(sample, export, tmp_path, kind):
    (tmp_path / "file").touch()
    assert "Cannot write" in export(sample, kind, tmp_path / "file" / "out", exit_code=3)
    assert "own files" in export(sample, kind, sample.state_file, exit_code=2)
    assert "osm-pipeline" in export(Home(tmp_path / "empty"), kind, tmp_path / "out", exit_code=3)


def test_a_file_format_needs_a_file(sample, export, tmp_path):
    assert "OUT" in export(sample, "geoparquet", exit_code=2)
    assert "not a plain file" in export(sample, "geoparquet", tmp_path, exit_code=2)
    assert "--since" in export(sample, "osc", tmp_path / "x.osc", exit_code=2)


@pytest.mark.parametrize(
    ("kind", "name", "remedy"),
    [
        ("geoparquet", "x.GPKG", ".parquet, or use `export geopackage`"),
        ("geoparquet", "x.parquet.gz", ".parquet."),
        ("geopackage", "x", ".gpkg."),
        ("pbf", "x.osm", ".osm.pbf."),
        ("osc", "x.osm.pbf", ".osc, or use `export pbf`"),
        ("pmtiles", "x.mbtiles", ".pmtiles."),
        ("expiry", "x.json", ".txt."),
        ("openlineage", "x.parquet", ".jsonl, or use `export geoparquet`"),
    ],
)
def test_a_name_that_contradicts_the_format_is_refused(sample, export, tmp_path, kind, name, remedy):
    assert f"End the name in {remedy}" in export(sample, kind, tmp_path / name, exit_code=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url",
    [
        "ftp://me:sesame@127.0.0.1/x",
        "https://127.0.0.1/x?token=sesame",
        "s3://me:sesame@maps/x",
        "az://maps/x?sig=sesame",
        "s3:/maps/x",
        "s3://maps/../x",
    ],
)
def test_a_url_never_becomes_a_local_folder(sample, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for command in (("export", "geoparquet"), ("backup",), ("restore",), ("init", "--home")):
        assert "sesame" not in run(sample, *command, url, code=2).output
    assert list(tmp_path.iterdir()) == []
