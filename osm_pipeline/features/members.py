"""What a relation's geometry is made of."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.model.keys import NODE, RELATION, WAY, make_key, type_of
from osm_pipeline.store.elements.tables import ElementTables


@dataclass(frozen=True)
class Members:
    """Keys, present or not, and the row of the relation that each belongs to."""

    ways: Ints
    way_owners: Ints  # ascending
    nested: Ints
    nested_owners: Ints
    nested_found: Flags
    too_deep: Ints  # the rows whose relations nest beyond the limit


_NONE = arrays.NO_KEYS
_NO_MEMBERS = Members(_NONE, _NONE, _NONE, _NONE, _NONE.astype(bool), _NONE)


def members_of(tables: ElementTables, relations: pa.Table, follow_nested: Flags, max_depth: int) -> Members:
    """Each relation's ways, once each and in order, then those of its nested relations if it follows them."""
    if not len(relations):
        return _NO_MEMBERS
    roots = to_numpy(relations["key"])
    seen = {(row, key) for row, key in enumerate(roots.tolist())}
    level, level_owners = relations, np.arange(len(relations))
    ways, way_owners, nested = [arrays.NO_KEYS], [arrays.NO_KEYS], []
    too_deep = arrays.NO_KEYS
    for depth in range(max_depth + 1):
        offsets, refs = arrays.ragged(level["refs"])
        keys, owners = to_numpy(refs), np.repeat(level_owners, np.diff(offsets))
        ways.append(keys[type_of(keys) == WAY])
        way_owners.append(owners[type_of(keys) == WAY])
        follow = (type_of(keys) == RELATION) & follow_nested[owners]
        pairs = zip(owners[follow].tolist(), keys[follow].tolist(), strict=True)
        fresh = [pair for pair in dict.fromkeys(pairs) if pair not in seen]
        if not fresh:
            break
        if depth == max_depth:
            too_deep = np.array([row for row, _ in fresh])
            break
        seen.update(fresh)
        level_owners, children = np.array(fresh).T
        found, level = arrays.aligned(tables.fetch_refs(arrays.distinct(children)), "key", children)
        nested.append(np.stack([children, level_owners, found]))
    all_ways, owners = _first_of_each(np.concatenate(ways), np.concatenate(way_owners))
    keys, nested_owners, present = np.concatenate([np.empty((3, 0), np.int64), *nested], axis=1)
    return Members(all_ways, owners, keys, nested_owners, present.astype(bool), too_deep)


def parts_of(elements: pa.Table) -> tuple[Ints, Ints]:
    """The keys of the ways' nodes and of the relations' members, each with the row that has it."""
    offsets, items = arrays.ragged(elements["refs"])
    refs, owners = to_numpy(items), arrays.owners_of(offsets)
    return np.where(type_of(to_numpy(elements["key"]))[owners] == WAY, make_key(NODE, refs), refs), owners


def shaping_parts_of(elements: pa.Table) -> tuple[Ints, Ints]:
    """Pairs of a part's key and its whole's. A relation's nodes shape nothing, so they are left out."""
    parts, owners = parts_of(elements)
    wholes = to_numpy(elements["key"])[owners]
    shaping = (type_of(wholes) == WAY) | (type_of(parts) != NODE)
    return parts[shaping], wholes[shaping]


def all_parts(tables: ElementTables, keys: Ints) -> Ints:
    """These keys and all that their shapes may use, at any depth, in ascending order."""
    found = level = arrays.distinct(keys)
    while len(level := level[type_of(level) != NODE]):
        parts = arrays.distinct(shaping_parts_of(tables.fetch_refs(level))[0])
        level = parts[~arrays.among(parts, found)]
        found = arrays.distinct(found, level)
    return found


def with_all_parts(tables: ElementTables, keys: Ints) -> tuple[Ints, Ints]:
    """The same for each key by itself: each part comes with the position of its whole."""
    found = level = np.stack([keys, np.arange(len(keys))], axis=1)
    while len(level := level[type_of(level[:, 0]) != NODE]):
        parts, wholes = shaping_parts_of(tables.fetch_refs(arrays.distinct(level[:, 0])))
        in_level, in_parts = arrays.joined(level[:, 0], wholes)
        pairs = np.stack([parts[in_parts], level[in_level, 1]], axis=1)
        known = len(found)
        found, first = np.unique(np.concatenate([found, pairs]), axis=0, return_index=True)
        level = found[first >= known]
    return found[:, 0], found[:, 1]


def _first_of_each(keys: Ints, owners: Ints) -> tuple[Ints, Ints]:
    by_owner = np.argsort(owners, kind="stable")
    keys, owners = keys[by_owner], owners[by_owner]
    order = np.argsort(keys, kind="stable")
    first = np.sort(order[arrays.starts_of_runs(keys[order]) | arrays.starts_of_runs(owners[order])])
    return keys[first], owners[first]
