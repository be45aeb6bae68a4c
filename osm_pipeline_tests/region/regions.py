"""A region of about 11 km a side, and comparisons with a store that has no region."""

import shapely

from osm_pipeline.model.keys import label
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.products.outputs import in_order
from osm_pipeline_tests.town import features_of

BOX = "10,10,10.1,10.1"
# Longitudes to the east of it. The buffer of 2 km ends near 10.119, and its inner half near 10.109.
INSIDE, NEAR, IN_BUFFER, OUTSIDE, FAR = 10.05, 10.105, 10.115, 10.15, 12
GEOM, AREA_KEY = 8, 3  # in a row of `features_of`


def node(id, lon, tags="", version=1, lat=10.05):
    return f"n{id} v{version} T{tags} x{lon} y{lat}"


def load(town, *lines):
    town.configure(f'region = "{BOX}"')
    return town.load(*in_order(*lines))


def effects(town):
    """The last change set's causes."""
    return town.rows("""
        SELECT feature_key, action, cause_type || '/' || cause_id || ' ' || effect
        FROM feature_change JOIN feature_change_cause USING (change_set_id, feature_key)
        WHERE change_set_id = (SELECT change_set_id FROM replication_state) ORDER BY ALL""")


def held_ways(town):
    return [id for (id,) in town.rows("SELECT DISTINCT way_id FROM way_node ORDER BY 1")]


def rows_by_label(home, outline=None):
    with open_store(home) as store:
        rows = features_of(store)
    wanted = shapely.intersects(outline, shapely.from_wkb([row[GEOM] for row in rows])) if outline else rows
    return {label(row[0]): row for row, is_wanted in zip(rows, wanted, strict=True) if is_wanted}


def outline_of(home):
    with open_store(home) as store:
        return shapely.from_wkb(store.value("SELECT arg_max(ST_AsWKB(geom), change_set_id) FROM region"))


def differing(regional, whole):
    """Each feature whose row is not that of the whole store, with both rows."""
    ours, theirs = rows_by_label(regional), rows_by_label(whole, outline_of(regional))
    return {
        name: (ours.get(name), theirs.get(name))
        for name in ours.keys() | theirs.keys()
        if ours.get(name) != theirs.get(name)
    }
