"""Chooses the built rows that a regional store shows, and lists what it cannot know."""

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.classify import LINE
from osm_pipeline.features.rebuild import Batch
from osm_pipeline.features.rows import PROBLEMS, Rows
from osm_pipeline.model.keys import NODE, RELATION, TYPE_NAMES, id_of, type_of
from osm_pipeline.region.footprints import Footprints
from osm_pipeline.region.outside_areas import OutsideAreas
from osm_pipeline.region.unknowns import Unknowns
from osm_pipeline.region.zones import Zones, boxes_meet
from osm_pipeline.store.boxes import boxes_of
from osm_pipeline.store.elements.tables import ElementTables

# `status` counts the problems whose names start with `unknown_`.
_DETAILS = {
    "unknown_area": "its point lies beyond the boundaries that the store keeps, so area_key may be wrong",
    "unknown_parents": "it came in from beyond the buffer, so ways or relations that use it may be missing",
    "unknown_parts": "it now uses elements from beyond the buffer, which the store has never held",
}


class AllRows:
    """The row clipper of a store without a region."""

    listed_keys = (
        "SELECT feature_key FROM internal.outside_area UNION SELECT key FROM internal.region_unknown"
    )

    def __init__(self, outside_areas: OutsideAreas) -> None:
        self.outside_areas = outside_areas

    def clip(self, batch: Batch) -> Batch:
        return batch


class RegionRows(AllRows):
    """It makes no query."""

    def __init__(
        self, outside_areas: OutsideAreas, tables: ElementTables, zones: Zones, unknowns: Unknowns
    ) -> None:
        super().__init__(outside_areas)
        self._tables, self._zones, self._unknowns = tables, zones, unknowns
        self._max_depth = tables.store.home.settings.limits.relation_depth

    def clip(self, batch: Batch) -> Batch:
        keys, rows = batch.keys, Rows(batch.features, batch.problems)
        inside = intersect(self._zones.outline, rows.features)
        features, others = rows.features.filter(inside), rows.features.filter(~inside)
        areas = others.filter(others["admin_level"].is_valid())
        is_known = self._zones.know_the_areas_in(np.stack(_points(features) * 2, axis=1))
        of_the_data, of_the_cut = self._lacking_parts(rows, to_numpy(features["feature_key"]))
        # Of several entries for one element, the last stands.
        listed = [
            of_the_data,
            _entries(to_numpy(features["feature_key"])[~is_known], rows, "unknown_area"),
            _entries(self._near_arrivals(keys), rows, "unknown_parents"),
            of_the_cut,
        ]
        problems = pa.concat_tables(listed)
        return Batch(
            keys,
            features,
            problems.take(arrays.last_of_each(to_numpy(problems["feature_key"]))),
            np.sort(to_numpy(others["feature_key"])),
            areas.filter(self._zones.know_the_areas_in(boxes_of(areas))),
        )

    def _lacking_parts(self, rows: Rows, shown: Ints) -> tuple[pa.Table, pa.Table]:
        """The builder's problems that concern the region, and entries for those that the cut has caused."""
        if not len(keys := to_numpy(rows.problems["feature_key"])):
            return rows.problems, rows.problems
        zones, footprints = self._zones, self._footprints(keys)
        is_built = arrays.among(keys, to_numpy(rows.features["feature_key"]))
        has_no_place = type_of(keys) == NODE
        concerns = np.where(
            is_built, arrays.among(keys, shown), footprints.meet(zones.outline) | has_no_place
        )
        concerns |= footprints.lack_any_of(self._unknowns.near_parts)
        # What lacks parts in the extract itself would not be whole without the cut either.
        is_cut = footprints.lack_only(self._unknowns.parts)
        is_cut &= footprints.meet(zones.near) | footprints.may_be_anywhere(self._unknowns)
        return rows.problems.filter(concerns), _entries(keys[is_cut], rows, "unknown_parts")

    def _near_arrivals(self, keys: Ints) -> Ints:
        if not len(keys := keys[arrays.among(keys, self._unknowns.arrivals)]):
            return keys
        footprints = self._footprints(keys)
        may_be_a_part = (type_of(footprints.keys) != RELATION) | (footprints.shapes == LINE)
        near: Ints = footprints.keys[footprints.meet(self._zones.near) & may_be_a_part]
        return near

    def _footprints(self, keys: Ints) -> Footprints:
        return Footprints.of_keys(self._tables, keys, self._max_depth)


def intersect(outline: BaseGeometry, features: pa.Table) -> Flags:
    """Whether each row's geometry intersects the outline. Its point or its box settles that for most."""
    inside: Flags = shapely.intersects_xy(outline, *_points(features))
    rows = np.flatnonzero(~inside)
    rows = rows[boxes_meet(outline, boxes_of(features)[rows])]
    inside[rows] = shapely.intersects(outline, shapely.from_wkb(to_numpy(features["geom"].take(rows))))
    return inside


def _points(features: pa.Table) -> tuple[arrays.Floats, arrays.Floats]:
    return to_numpy(features["point_lon"], np.nan), to_numpy(features["point_lat"], np.nan)


def _entries(keys: Ints, rows: Rows, problem: str) -> pa.Table:
    """Rows of `feature_problem`. Only a boundary that cannot be built has its level there."""
    if not len(keys):
        return PROBLEMS.empty_table()
    named = ["feature_key", "class_key", "name"]
    described = pa.concat_tables([rows.features.select(named), rows.problems.select(named)])
    return arrays.with_columns(
        arrays.aligned(described, "feature_key", keys)[1],
        feature_key=keys,
        osm_type=pa.array(TYPE_NAMES).take(type_of(keys)),
        osm_id=id_of(keys),
        admin_level=arrays.contiguous(arrays.aligned(rows.problems, "feature_key", keys)[1]["admin_level"]),
        problem=[problem] * len(keys),
        detail=[_DETAILS[problem]] * len(keys),
    ).select(PROBLEMS.names)
