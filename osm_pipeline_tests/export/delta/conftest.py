"""The tables are read with Polars, whose Parquet reader we do not write with."""

import os
from collections import Counter

import polars as pl
import pyarrow.parquet as pq
import pytest

from osm_pipeline import Pipeline
from osm_pipeline.export.delta import features, table
from osm_pipeline.operations.reading import open_published
from osm_pipeline_tests.export.postgis.conftest import shops  # noqa: F401 (a fixture)
from osm_pipeline_tests.s3 import BUCKET, running_s3

RECORDS = ("change_set", "feature_change", "feature_change_cause", "feature_problem")


class Lake:
    def __init__(self, place):
        self.place = place

    def read(self, name="fact_feature", region=None):
        rows = pl.read_delta(f"{self.place}/{name}")
        return rows.filter(pl.col("region") == region) if region else rows

    def sync(self, home, name="town", **options):
        """What it did to each table, by name."""
        result = Pipeline(home.path).sync(delta=self.place, name=name, **options)
        return {each.name: each.copied_because or (each.deleted, each.inserted) for each in result.tables}

    def assert_equal(self, home, tables=("fact_feature", *RECORDS), region="town"):
        with open_published(home) as db:
            for name in tables:
                shapes = [each for each, kind, *_ in db.rows(f"DESCRIBE {name}") if kind == "GEOMETRY"]
                as_wkb = ", ".join(f"ST_AsWKB({each}) AS {each}" for each in shapes)
                own = pl.from_arrow(db.arrow(f"SELECT * {f'REPLACE ({as_wkb})' * bool(shapes)} FROM {name}"))
                assert bag(self.read(name, region).select(own.columns)) == bag(own), name

    def files_with(self, text):
        """Whether or not a version of a table names them."""

        def text_of(file):
            return (
                repr(pq.ParquetFile(file).read().to_pylist())
                if file.suffix == ".parquet"
                else file.read_text()
            )

        return [file for file in self.place.rglob("*") if file.is_file() and text in text_of(file)]


def bag(rows):
    def hashable(value):
        if isinstance(value, dict):
            return tuple(map(hashable, value.items()))
        return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value

    return Counter(map(hashable, rows.rows()))


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def tiny_shards(monkeypatch):
    monkeypatch.setattr(table, "SHARD_ROWS", 2)
    monkeypatch.setattr(features, "FEATURES_IN_STEP", 4)


@pytest.fixture
def bucket(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with running_s3() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield Lake(f"s3://{BUCKET}/osm")
