"""An update reads what its change needs. This counts rows, since a test must not go by the clock."""

import json

import pytest

from osm_pipeline.lineage import checks
from osm_pipeline.orchestration import metadata
from osm_pipeline.store.database import ROW_GROUP_SIZE, Database
from osm_pipeline.store.live import open_store

HOUSES, SIDE = 10 * ROW_GROUP_SIZE, 400
SETTINGS = """
tiles.min_zoom = 14
history.keep_days = 30
guards = {area_lost = true, max_move_metres = 500, classes."*".max_deleted_percent = 50}
"""


def corner(house, number, version=1, shift=0):
    x, y = house % SIDE + (number == 1) / 2 + shift, house // SIDE + (number == 2) / 2
    return f"n{3 * house + number + 1} v{version} x{x / 2000:.7f} y{y / 2000:.7f}"


def building(house, version=1):
    first = 3 * house + 1
    # With areas all over the table, DuckDB cannot skip a row group for having none.
    tags = "building=yes" if house % 999 else "boundary=administrative,admin_level=10"
    return f"w{house + 1} v{version} T{tags} Nn{first},n{first + 1},n{first + 2},n{first}"


def edits(house):
    """A house is moved, one is deleted, and the one that the diff before deleted comes back."""
    return corner(house, 0, 2, 0.1), f"w{house + 2} v2 dD", building(house - 1, 3)


@pytest.mark.slow
def test_no_statement_of_an_update_scans_a_large_table(town, monkeypatch):
    town.configure(SETTINGS)
    corners = (corner(house, n) for house in range(HOUSES) for n in range(3))
    town.load(*corners, *map(building, range(HOUSES)))
    pipeline = town.pipeline
    pipeline.refresh()
    for house in (80_000, 80_002):
        town.announce(*edits(house))
        pipeline.update()

    scanned = {}

    def counting(method):
        def counted(db, sql, *arguments, **tables):
            db.connection.enable_profiling()
            result = method(db, sql, *arguments, **tables)
            profile = json.loads(db.connection.get_profiling_information())
            scanned[sql] = max(scanned.get(sql, 0), *rows_scanned(profile), 0)
            return result

        return counted

    for name in ("execute", "rows", "records", "arrow"):
        monkeypatch.setattr(Database, name, counting(getattr(Database, name)))
    town.announce(*edits(80_004))
    result = pipeline.update()
    (change_set,) = result.change_sets
    assert change_set.by_action == {"created": 0, "modified": 1, "deleted": 1, "restored": 1}
    assert [each.scope for each in result.refreshed] == ["partial", "partial", "partial", "skip", "full"]
    with open_store(town.home) as store:  # what a Dagster run adds
        id = change_set.change_set_id
        assert checks.recent_faults(store, id, id) + checks.recent_sequence_faults(store, id) == []
        assert "where" in metadata.illustrations(store, id, 3)
        assert {sql: rows for sql, rows in scanned.items() if rows > HOUSES / 2} == {}
        assert store.value(whole := "SELECT sum(area_m2) FROM fact_feature") and scanned[whole] >= HOUSES - 1


def rows_scanned(node):
    if isinstance(node, dict):
        yield from (value for key, value in node.items() if key == "rows_scanned")
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from rows_scanned(child)
