"""An update with nothing to do opens nothing, and still notices whatever there is to do."""

import subprocess
import sys
from dataclasses import replace

import duckdb
import pytest

from osm_pipeline import Pipeline
from osm_pipeline._util.files import stamp_of
from osm_pipeline.errors import BadInput, OnHold
from osm_pipeline.features.mapping import DEFAULT_MAPPING
from osm_pipeline.store.database import Database

SETTINGS = "mapping = 'mapping.toml'\nneighbours.enabled = false\nproducts.all.sql = 'FROM fact_feature'\n"
SETTINGS += "edges = [{downstream = 'all'}]\n"  # without a rule, so there is a warning


@pytest.fixture
def pipeline(town):
    def set_up():
        town.configure(SETTINGS)
        (town.home.path / "mapping.toml").write_text(DEFAULT_MAPPING.read_text() + "# edited\n")
        town.load("n1 v1 Tshop=tea x0 y0")
        Pipeline(town.home.path).refresh()

    town.once("idle", set_up)
    return Pipeline(town.home.path)


def test_it_writes_and_imports_nothing_and_reports_what_a_full_look_would(town, pipeline, monkeypatch):
    looked = pipeline.update()
    before = stamp_of(*sorted(town.home.path.rglob("*")))
    script = f"""
import sys
from osm_pipeline.cli import cli
cli(["update", "--home", {str(town.home.path)!r}], standalone_mode=False)
print(sorted({{"duckdb", "numpy", "pyarrow"}} & set(sys.modules)))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "At sequence 0, up to date.\n[]\n"
    monkeypatch.setattr(Database, "open", None)
    assert looked.warnings
    assert pipeline.update() == replace(
        looked, refreshed=[replace(each, seconds=0) for each in looked.refreshed]
    )
    assert stamp_of(*sorted(town.home.path.rglob("*"))) == before


def test_it_notices_a_lost_file_new_settings_a_hold_and_a_new_diff(town, pipeline):
    def rebuilt():
        return [each.product for each in pipeline.update().refreshed if each.scope == "full"]

    assert rebuilt() == []
    town.home.tiles_file.unlink()
    assert rebuilt() == ["vector_tiles"]
    town.configure(SETTINGS.replace("false", "true"))
    assert rebuilt() == ["feature_neighbours"]
    with duckdb.connect(town.home.store_file) as db:
        db.execute("DROP TABLE feature_neighbours")
    assert rebuilt() == ["feature_neighbours"]
    town.home.published_file.unlink()
    assert rebuilt() == [] and town.home.published_file.exists()

    town.announce("n2 v1 Tshop=tea x0 y0")
    assert pipeline.update(until=0).sequence == 0
    assert pipeline.update(no_refresh=True).sequence == 1
    assert "all" in rebuilt()
    pipeline.hold()
    with pytest.raises(OnHold):
        pipeline.update()
    pipeline.resume()
    assert rebuilt() == []
    (town.home.path / "mapping.toml").write_text(DEFAULT_MAPPING.read_text().replace('"shop"', '"store"'))
    pipeline.refresh()
    with pytest.raises(BadInput, match="mapping has changed"):
        pipeline.update()
