import itertools
from collections import Counter
from dataclasses import dataclass

import psycopg
import pytest

from osm_pipeline import Pipeline
from osm_pipeline._util.quoting import quoted
from osm_pipeline.operations.reading import open_published
from osm_pipeline_tests.postgres import running_postgres

# One group, so that one worker runs them all on one server.
MARKS = [pytest.mark.slow, pytest.mark.xdist_group("postgis")]
NO_TILES = "tiles.enabled = false\n"
NO_PRODUCTS = f"{NO_TILES}neighbours.enabled = false\nstatistics.enabled = false\n"
_schemas = (f"test_{number}" for number in itertools.count())


def shop(number, version=1, tags=""):
    return f"n{number} v{version} x1.{number:03d} y1 Tshop=tea,name=v{version}{tags and ','}{tags}"


@dataclass
class Postgis:
    """One schema of the shared database."""

    url: str
    connection: psycopg.Connection
    schema: str

    def sync(self, home, **options):
        """Syncs, and checks that every table equals the store's. Returns what it did to each, by name."""
        result = Pipeline(home.path).sync(self.url, schema=self.schema, **options)
        self.assert_equal(home)
        return {table.name: table for table in result.tables}

    def sql(self, sql):
        self.connection.execute(f"SET search_path = {quoted(self.schema)}, public")
        result = self.connection.execute(sql)
        return result.fetchall() if result.description else None

    def assert_equal(self, home):
        positions = self.sql("SELECT table_name, row_count FROM osm_pipeline_sync")
        assert positions
        with open_published(home) as db:
            for table, count in positions:
                columns = [(quoted(name), kind) for name, kind, *_ in db.rows(f"DESCRIBE {quoted(table)}")]
                ours, theirs = (
                    ", ".join(f"{wkb}({name})" if kind == "GEOMETRY" else name for name, kind in columns)
                    for wkb in ("ST_AsWKB", "ST_AsBinary")
                )
                stored = db.rows(f"SELECT {ours} FROM {quoted(table)}")
                assert _bag(self.sql(f"SELECT {theirs} FROM {quoted(table)}")) == _bag(stored), table
                assert count == len(stored)


def sent(tables):
    return {name: each.copied_because or (each.deleted, each.inserted) for name, each in tables.items()}


def _bag(rows):
    def hashable(value):
        if isinstance(value, dict):
            return frozenset(value.items())
        return tuple(value) if isinstance(value, list) else value

    return Counter(tuple(map(hashable, row)) for row in rows)


@pytest.fixture(scope="session")
def server():
    with running_postgres() as url:
        yield url


@pytest.fixture
def postgis(server):
    with psycopg.connect(server, autocommit=True) as connection:
        yield Postgis(server, connection, next(_schemas))


@pytest.fixture
def shops(town):
    """A published town of three shops, without products."""
    town.configure(NO_PRODUCTS)
    town.load(shop(1), shop(2), shop(3))
    town.pipeline.refresh()
    return town


def advance(town, *lines):
    town.announce(*lines)
    town.pipeline.update()
