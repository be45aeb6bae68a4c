import geopandas
import pyarrow.parquet as pq
import pytest

from osm_pipeline.model.keys import label
from osm_pipeline_tests.export.homes import publish, rows
from osm_pipeline_tests.export.test_geoparquet import actions, metadata, shop
from osm_pipeline_tests.town import square


def selected(path):
    return {label(key) for key in pq.read_table(path)["feature_key"].to_pylist()}


def test_classes_and_boxes_take_whole_features(town, export, out):
    corners, ring = square(11, 1, 1)
    town.load(
        *("n1 v1 x179.9 y-17 Tshop=tea", "n2 v1 x-179.9 y-17 Tamenity=cafe", "n3 v1 x0 y-17 Tshop=tea"),
        *("n4 v1 x3 y0", "n5 v1 x6 y3", *corners),
        *(f"w1 v1 Tbuilding=yes,shop=bakery {ring}", "w2 v1 Thighway=path Nn4,n5"),
    )
    publish(town.home)
    for options, expected in {
        "--class shop": {"node/1", "node/3", "way/1"},
        "--class building --class shop --class amenity": {"node/1", "node/2", "node/3", "way/1"},
        "--bbox 179,-18,-179,-16": {"node/1", "node/2"},
        "--bbox 179,-18,-179,-16 --class shop": {"node/1"},
        "--bbox 1.4,1.4,1.6,1.6": {"way/1"},  # inside it
        "--bbox 3,2,4,3": set(),  # within the path's box, but beside the path
        "--bbox -1,-17,0,-16": {"node/3"},  # on a corner
        "--bbox 4,1,5,1.5": {"way/2"},  # crossed, with no node inside
    }.items():
        export(town.home, "geoparquet", out, *options.split())
        assert selected(out) == expected, options
    assert list(geopandas.read_parquet(out).total_bounds) == [3, 0, 6, 3]
    assert metadata(out, b"osm_pipeline")["bbox"] == "4,1,5,1.5"


def test_a_feature_that_leaves_the_selection_gets_a_tombstone(town, export, out):
    town.load(*(shop(id, 1) for id in range(1, 10)))
    town.apply(
        *(shop(1, 2, "B"), "n2 v2 x50 y2 Tshop=bakery", "n3 v2 x1 y3 Tamenity=cafe", "n4 v2 dD"),
        *("n7 v2 x1 y1 Tshop=bakery", shop(8, 2, "B"), "n9 v2 dD", "n10 v1 x50 y1 Tshop=tea"),
    )
    town.apply("n2 v3 x51 y2 Tshop=bakery", "n11 v1 x1 y1 Tshop=tea")
    export(publish(town.home), "geoparquet", out, "--since", 1, "--class", "shop", "--bbox", "0,0,2,5.5")
    assert actions(out) == {
        **dict.fromkeys(("node/1", "node/7"), "modified"),
        **dict.fromkeys(("node/2", "node/3", "node/4"), "deleted"),
        "node/11": "created",
    }
    assert geopandas.read_parquet(out).geometry.isna().sum() == 3


def test_a_table_is_selected_by_what_columns_it_has(sample, export, out):
    export(sample, "geoparquet", out, "--table", "area_stats", "--class", "building")
    expected = rows(sample, "FROM area_stats WHERE class_key = 'building'")
    assert [tuple(row.values()) for row in pq.read_table(out).to_pylist()] == expected != []
    assert b"geo" not in pq.read_metadata(out).metadata

    ((*box,),) = rows(sample, "SELECT west, south, east, north FROM fact_feature WHERE name = 'Town Park'")
    box[2] += 0.003
    options = ("--bbox", ",".join(map(str, box)))
    export(sample, "geoparquet", out, "--class", "building", *options)
    near = selected(out)
    assert 0 < len(near) < rows(sample, "SELECT count(*) FROM all_building")[0][0]
    for table in ("feature_neighbours", "all_building"):
        export(sample, "geoparquet", out, "--table", table, *options)
        assert selected(out) == near
    frame = geopandas.read_parquet(out)
    assert frame.crs.equals("OGC:CRS84") and "levels" in frame


@pytest.mark.filterwarnings("error")
def test_a_product_says_if_it_lags_or_is_not_in_degrees(town, export, out):
    query = "SELECT ST_Transform(geom, 3857) AS shape, INTERVAL 1 DAY AS age FROM fact_feature"
    town.configure(f'tiles.enabled = false\n[products.projected]\nsql = "{query}"')
    town.load(shop(1, 1))
    publish(town.home, refresh=True)
    town.apply(shop(2, 1))
    printed = export(publish(town.home), "geoparquet", out, "--table", "projected")
    assert "not in longitude" in printed and "still at change set 1" in printed
    assert geopandas.read_parquet(out).crs is None
    assert metadata(out, b"osm_pipeline")["change_set_id"] == 1
