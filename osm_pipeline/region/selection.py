"""Finds, among all of a store's elements, those that a region needs."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.config.settings import Limits
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.row_inputs import gather, portions
from osm_pipeline.features.rows import build
from osm_pipeline.model.keys import NODE, type_of
from osm_pipeline.region.footprints import Footprints
from osm_pipeline.region.unknowns import Unknowns
from osm_pipeline.region.zones import Zones
from osm_pipeline.store.elements.tables import ElementTables, run_of


def needed_keys(
    tables: ElementTables, zones: Zones, unknowns: Unknowns, max_depth: int, others: pa.Table
) -> Ints:
    """Ascending. They are the elements that reach into a zone, and all their parts, present or not.

    `others` are the corrected elements as `tables` lacks them: upstream's, or the corrections. What either
    side needs is kept, so that a correction outlasts a reload, and can be withdrawn.
    """
    if not len(others):
        return _reaching_a_zone(tables, zones, unknowns, max_depth)
    run = run_of(others)
    found = [run.keys]
    for side in (tables, tables.as_now(run)):
        corrected = Footprints.of_keys(side, run.keys, max_depth)
        found += [_reaching_a_zone(side, zones, unknowns, max_depth), corrected.parts_of(corrected.keys >= 0)]
    return arrays.distinct(*found)


def _reaching_a_zone(tables: ElementTables, zones: Zones, unknowns: Unknowns, max_depth: int) -> Ints:
    found = [arrays.NO_KEYS]
    for keys in tables.all_keys():
        elements = tables.current(keys)
        for portion in portions(elements.filter(elements["visible"])):
            footprints = Footprints(tables, portion, max_depth)
            needed = footprints.are_needed(zones, unknowns)
            # A node without a location is listed as a problem, wherever it was before.
            needed |= (type_of(footprints.keys) == NODE) & to_numpy(portion["x"].is_null())
            found += [footprints.keys[needed], footprints.parts_of(needed)]
    return arrays.distinct(*found)


def with_the_areas_of_features(
    tables: ElementTables, zones: Zones, mapping: Mapping, limits: Limits
) -> Zones:
    """Zones that also keep the boundaries around the point of each feature that reaches into the buffer."""
    points = [np.empty((0, 2))]
    for keys in tables.all_keys():
        for portion in portions(tables.fetch(keys[type_of(keys) != NODE])):
            footprints = Footprints(tables, portion, limits.relation_depth)
            crossing = footprints.meet(zones.buffer) & footprints.stick_out_of(zones.buffer)
            if crossing.any():
                features: pa.Table = build(gather(tables, portion.filter(crossing), mapping, limits)).features
                points.append(np.stack([to_numpy(features[f"point_{axis}"]) for axis in ("lon", "lat")], 1))
    return zones.with_areas_around(np.concatenate(points))
