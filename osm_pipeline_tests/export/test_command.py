import pytest

from osm_pipeline.config.home import Home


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


def test_a_file_format_needs_a_file(sample, export):
    assert "OUT" in export(sample, "geoparquet", exit_code=2)
