import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline.ingest.rebuild import builder_for
from osm_pipeline.model.keys import id_of
from osm_pipeline.operations.session import Session
from osm_pipeline.sources.files import extract
from osm_pipeline.store.database import ROW_GROUP_SIZE
from osm_pipeline.store.row_order import clustered


def rows(shape, count, first_key):
    places = np.random.default_rng(first_key).uniform(0, 1, (2, count))
    return pa.table(
        {
            "feature_key": np.arange(first_key, first_key + count),
            "geom": [shapely.to_wkb(shapely.from_wkt(shape), byte_order=1)] * count,
            "point_lon": places[0],
            "point_lat": places[1],
        }
    )


def test_every_row_is_kept_and_only_the_last_row_group_is_partial():
    given = [
        rows("POLYGON ((0 0, 1 0, 1 1, 0 0))", 10, 0),
        rows("POINT (0 0)", 5 * ROW_GROUP_SIZE + 3000, 100_000),
        rows("POINT (0 0)", 0, 200_000).cast(rows("POINT (0 0)", 1, 0).schema),
        rows("LINESTRING (0 0, 1 1)", ROW_GROUP_SIZE + 3000, 300_000),
        rows("MULTILINESTRING ((0 0, 1 1))", 300, 400_000),
    ]
    *whole, last = [group for table in clustered(iter(given)) for group in table.to_batches()]
    keys = np.concatenate([group["feature_key"] for group in (*whole, last)])
    assert sorted(keys) == pa.concat_tables(given)["feature_key"].to_pylist()
    assert [len(group) for group in whole] == [ROW_GROUP_SIZE] * 6
    lines = [group for group in whole if 300_000 <= group["feature_key"][0].as_py() < 400_000]
    assert [len(group["geom"].unique()) for group in lines] == [1]
    # The bulky type is spread over all the vectors of what is left.
    bulky = np.flatnonzero(last["feature_key"].to_numpy() >= 400_000)
    assert set(bulky // 2048) >= {0, 1, 2}


def test_a_load_leaves_no_partial_row_groups_of_elements_for_an_update_to_merge(town, monkeypatch):
    monkeypatch.setattr(extract, "_BATCH_BYTES", 900_000)  # a little more than one row group
    town.load(*(f"n{64 * id} v1 Tcreated_by=x x9.1234567 y47.1234567" for id in range(1, 70_001)))
    for table in ("internal.element", "internal.node_block"):
        sizes = town.rows(f"""
            SELECT sum(count) FROM pragma_storage_info('{table}')
            WHERE column_id = 0 AND segment_type <> 'VALIDITY' GROUP BY row_group_id ORDER BY row_group_id""")
        assert sizes == [(ROW_GROUP_SIZE,)] * 4 + [(70_000 - 4 * ROW_GROUP_SIZE,)]


def test_a_route_of_routes_is_built_among_its_neighbours(town):
    """They are the largest rows, so reading one is slow wherever many of them lie together."""
    lines = []
    for base, lon in ((100, 10), (200, 20), (300, 30)):
        lines += [
            f"n{base} v1 x{lon} y10",
            f"n{base + 1} v1 x{lon} y10.001",
            f"w{base} v1 Thighway=path Nn{base},n{base + 1}",
            f"r{base} v1 Ttype=route,route=hiking Mw999@,w{base}@",
            f"r{base + 1} v1 Ttype=route,route=hiking Mr{base}@",
            f"r{base + 2} v1 Ttype=route,route=hiking Mw999@,r{base + 1}@,r{base + 2}@",
        ]
    town.load(*sorted(lines, key=lambda line: "nwr".index(line[0])))
    with Session(town.home.path).open() as writer, writer.change_set("reload", dry_run=True) as change:
        _, keys = builder_for(change)._keys_by_place(town.home.scratch)
        assert (id_of(keys) // 100).tolist() == [1] * 4 + [2] * 4 + [3] * 4
