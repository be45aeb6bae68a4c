"""Python records the hashes that the store's macros check."""

import pyarrow as pa

from osm_pipeline.features.rows import FEATURES
from osm_pipeline.lineage.row_hashes import measures_hashes, row_hashes
from osm_pipeline.store.live import open_store

POINT = bytes.fromhex("0101000000" + "00" * 16)
USUAL = {
    **{
        "feature_key": 11,
        "class_key": "shop",
        "subclass": "tea",
        "area_key": 23,
        "osm_type": "node",
        "osm_id": 1,
    },
    **{"osm_version": 2, "name": "Thé 茶", "geom": POINT, "tags": [("a", "b"), ("c", "")], "admin_level": 8},
    **{
        "area_m2": 0.0025,
        "length_m": 1234.5675,
        "west": -1.00000005,
        "south": 0.0,
        "east": 180.0,
        "north": -0.0,
    },
    **{"point_lon": 2.5e-7, "point_lat": 1.5e-7, "classes": ["shop"], "subclasses": ["tea"]},
}
# A repair records rows as it finds them, and a hand edit can leave anything in them.
ODD = [
    *({name: None} for name in USUAL if name != "feature_key"),
    *({name: ""} for name in ("class_key", "subclass", "name", "osm_type")),
    *({name: []} for name in ("tags", "classes", "subclasses")),
    *({"area_m2": value} for value in (float("nan"), float("inf"), 1e17, -1e15)),
    {"subclass": None, "subclasses": [None]},
    {"classes": ["shop", "amenity"], "subclasses": ["tea", None]},
    {"classes": None, "subclasses": None},
    {"classes": ["shop", None]},
    {"classes": [None]},
    {"tags": [("a", None), ("b", "c")]},
    {"tags": [("a", None)]},
    dict.fromkeys(set(USUAL) - {"feature_key"}),
]


def test_they_agree_for_any_row(town):
    town.load("n1 v1 x0 y0")
    rows = pa.Table.from_pylist([USUAL | each for each in [{}, *ODD]], FEATURES)
    with open_store(town.home) as store:
        expected = store.rows("SELECT internal.row_hash(f, geom), internal.measures_hash(f) FROM f", f=rows)
    got = zip(row_hashes(rows).tolist(), measures_hashes(rows).tolist(), strict=True)
    assert [odd for odd, ours, theirs in zip([{}, *ODD], got, expected, strict=True) if ours != theirs] == []
