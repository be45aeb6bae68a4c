"""Tells an administrative area that is drawn as one way from a way that is only a ring of another.

Mappers copy `boundary` and `admin_level` onto a boundary's member ways. A closed one, round an island or an
enclave, then looks like an area of its own.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline.features.classify import POLYGON, admin_levels, relation_shapes
from osm_pipeline.features.tags import Tags
from osm_pipeline.model.keys import RELATION, WAY, type_of
from osm_pipeline.store.elements.tables import ElementTables


def without_member_rings(tables: ElementTables, classified: pa.Table) -> pa.Table:
    """The same elements, with no `admin_level` on the ways that are only rings of a boundary relation.

    A named way stays an area where it is a hole in the relation, or where the relation is a larger unit.
    """
    keys, levels = to_numpy(classified["key"]), to_numpy(classified["admin_level"], -1)
    rows = np.flatnonzero((type_of(keys) == WAY) & (levels >= 0))
    if not len(rows):
        return classified
    relations = tables.fetch(tables.possible_relations(keys[rows]))
    relations = relations.filter(are_boundaries(relations))
    offsets, members = arrays.ragged(relations["refs"])
    is_hole = to_numpy(pc.equal(arrays.ragged(relations["roles"])[1], "inner"))
    relation_levels = to_numpy(admin_levels(Tags(relations["tags"]), np.ones(len(relations), bool)), -1)

    found, positions = arrays.look_up(to_numpy(members), keys[rows])
    ways = rows[positions]
    outlines_the_same_unit = ~is_hole & (np.repeat(relation_levels, np.diff(offsets)) >= levels[ways])
    levels = levels.copy()
    levels[ways[found & (outlines_the_same_unit | to_numpy(classified["name"].is_null())[ways])]] = -1
    return arrays.with_columns(classified, admin_level=pa.array(levels, mask=levels < 0))


def are_boundaries(elements: pa.Table) -> Flags:
    """Whether each element is the relation of an administrative boundary."""
    tags = Tags(elements["tags"])
    is_area = (type_of(to_numpy(elements["key"])) == RELATION) & (relation_shapes(tags) == POLYGON)
    result: Flags = is_area & tags.has("boundary", "administrative")
    return result
