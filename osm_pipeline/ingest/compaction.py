"""Compacts the element tables when that is due. A regional store then drops what it no longer needs."""

from osm_pipeline._util import arrays
from osm_pipeline.features.region.selection import needed_keys
from osm_pipeline.features.region.unknowns import Unknowns
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest.overlay import covered_by_corrections
from osm_pipeline.store.elements import compaction
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.writer import Store


def compact_if_due(store: Store) -> None:
    """Call it outside a transaction."""
    if compaction.is_due(store):
        compact(store)


def compact(store: Store) -> None:
    """Dropping waits until now because an element that has left is often back soon, as after a revert."""
    if not (zones := Zones.of(store)):
        compaction.compact(store)
        return
    tables, unknowns = ElementTables(store), Unknowns.of(store)
    depth = store.home.settings.limits.relation_depth
    needed = needed_keys(tables, zones, unknowns, depth, covered_by_corrections(store))
    held = arrays.distinct(arrays.NO_KEYS, *(keys[tables.have(keys)] for keys in tables.all_keys()))
    compaction.compact(store, held[~arrays.among(held, needed)])
    with store.transaction():
        unknowns.only(needed).replace_in(store)
