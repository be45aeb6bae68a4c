"""Finds the features that a feed brings from beyond the extract, and stops a feed that brings many.

A *stray* is a tagged element that the store did not have, or had without tags, and that lies over 0.1° beyond
the extract's box, or is older than the extract but was not in it. A way or relation that reaches into the
extract is no stray, and neither are its parts. A node is *far* if neither its 1° grid cell nor a neighbouring
one had a node of the extract.

It warns once the last 1,000 change sets have 20 strays, and those are at least 1 % of the changed elements.
It refuses a diff that would bring that number to 50, or has 20 far strays, if a quarter of its strays also
lie outside the box or lack parts. It also refuses one with over 1,000 nodes of which most are far.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.config.home import Home
from osm_pipeline.features.members import all_parts, parts_of
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.ingest.stages import Diff
from osm_pipeline.ingest.versions import DiffVersions
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, type_of
from osm_pipeline.region.notices import STRAY_SHARE, wider_feed_refused

_FEWEST_NODES = 1000
_MOST_STRAYS, _MOST_FAR_IN_A_DIFF = 50, 20
_SURE_SHARE, _EDGE_DEGREES = 0.25, 0.01
# Only those that became features count, as store format 2 recorded untagged nodes too.
_RECENT = """
    SELECT coalesce(sum(least(stray_elements, features_created)), 0), coalesce(sum(elements_changed), 0)
    FROM change_set
    WHERE change_set_id >= $id - 999 AND epoch = $epoch AND reason = 'replication'
"""


def refuse_if_far_outside(home: Home, extent: Extent, diff: Diff) -> None:
    far, nodes = extent.count_far(diff.changes) if home.settings.feed.check_extent else (0, 0)
    if nodes > _FEWEST_NODES and far * 2 > nodes:
        raise wider_feed_refused(
            home, f"{diff.origin} is not for this extract: {far:,} of its {nodes:,} nodes lie far outside it."
        )


def count_strays(writer: ElementWriter, extent: Extent, diff: Diff, versions: DiffVersions) -> int:
    """For a diff that has been written. It may raise WrongFeed."""
    store, draft, changes = writer.tables.store, writer.draft, diff.changes
    before, first_seen = versions.stored, versions.unseen
    keys = to_numpy(before["key"])
    # A feature's nodes may have come in an earlier diff, and so may the element itself, without its tags.
    had_none = arrays.among(keys, first_seen) | to_numpy(before["visible"]) & ~_have_tags(before)
    news = keys[had_none & _have_tags(versions.incoming)]
    if not len(news):
        return 0
    elements = writer.tables.current(arrays.distinct(first_seen, all_parts(writer.tables, news)))
    elements, created = elements.filter(elements["visible"]), extent.created_in(changes)
    keys, (outside, far) = to_numpy(elements["key"]), extent.nodes_beyond(elements)
    if not len(suspects := arrays.distinct(outside, first_seen[~arrays.among(first_seen, created)])):
        return 0
    are_strays = _are_foreign(writer, elements, suspects) & arrays.among(keys, news)
    count = int(np.count_nonzero(are_strays))
    if not (count and store.home.settings.feed.check_extent and draft.before.sequence is not None):
        return count
    # A low id alone is too little to stop a feed for: not every source hands out its ids in order.
    parts, beyond = arrays.distinct(parts_of(elements)[0]), extent.nodes_beyond(elements, _EDGE_DEGREES)[0]
    signs = arrays.distinct(beyond, parts[~writer.tables.have(parts)])
    are_sure = are_strays & (arrays.among(keys, beyond) | _use_any(elements, signs))
    if np.count_nonzero(are_sure) >= _SURE_SHARE * count:
        earlier, changed = store.rows(_RECENT, {"id": draft.id, "epoch": draft.before.epoch})[0]
        are_far = arrays.among(keys, far) | _use_any(elements, far)
        enough = max(_MOST_STRAYS, STRAY_SHARE * (changed + draft.counts["elements_changed"]))
        if earlier + count >= enough or np.count_nonzero(are_strays & are_far) >= _MOST_FAR_IN_A_DIFF:
            raise wider_feed_refused(
                store.home,
                f"The feed covers more than the extract: with {diff.origin}, its latest diffs would bring "
                f"{earlier + count:,} features from elsewhere. That diff was not applied.",
            )
    return count


def _are_foreign(writer: ElementWriter, elements: pa.Table, suspects: Ints) -> Flags:
    """What reaches into the extract is not, and neither are its parts."""
    keys = to_numpy(elements["key"])
    kinds, parts = type_of(keys), arrays.distinct(parts_of(elements)[0])
    stored = parts[~arrays.among(parts, keys)]
    stored = stored[writer.tables.have(stored)]
    is_foreign = arrays.among(keys, suspects)
    for kind in (WAY, RELATION):
        own = arrays.distinct(stored, keys[~is_foreign & (kinds < kind)])
        is_foreign[kinds == kind] = ~_use_any(elements, own)[kinds == kind]
    for kind in (RELATION, WAY):
        users = arrays.distinct(
            writer.tables.possible_relations(keys[is_foreign & (kinds != NODE)])
            if kind == RELATION
            else writer.tables.possible_ways(id_of(keys[is_foreign & (kinds == NODE)]))
        )
        users = users[~arrays.among(users, keys[is_foreign])]
        is_foreign &= ~arrays.among(keys, arrays.distinct(parts_of(writer.tables.fetch_refs(users))[0]))
    return is_foreign


def _have_tags(elements: pa.Table) -> Flags:
    return np.diff(arrays.ragged(elements["tags"])[0]) > 0


def _use_any(elements: pa.Table, keys: Ints) -> Flags:
    parts, owners = parts_of(elements)
    return np.bincount(owners[arrays.among(parts, keys)], minlength=len(elements)) > 0
