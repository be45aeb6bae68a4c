"""Makes the stored elements equal those of a staged extract."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.ingest.stages import Overlay
from osm_pipeline.model.keys import NODE, RELATION, WAY, make_key
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.node_blocks import NodeBlocks
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.live import Store

_COMPARED_ROWS = 65_536
_WRITTEN_ELEMENTS = 250_000


def sync_elements(store: Store, overlay: Overlay, staged: Store) -> None:
    """Standing corrections stay, unless the extract has a newer version of their element, or lacks it."""
    recent = (db.arrow("SELECT key FROM internal.recent_element")["key"] for db in (store, staged))
    suspects = [overlay.keys(), *map(to_numpy, recent)]
    for ours, theirs in _differing(store, staged, "internal.node_block", "block", "true"):
        suspects.append(make_key(NODE, _differing_nodes(*map(NodeBlocks.from_rows, (ours, theirs)))))
    for kind in (NODE, WAY, RELATION):
        for pair in _differing(store, staged, "internal.element", "key", f"kind = {kind}"):
            suspects += [to_numpy(rows["key"]) for rows in pair]
    keys = arrays.distinct(*suspects)
    wanted = ElementTables(staged)
    for start in range(0, len(keys), _WRITTEN_ELEMENTS):
        overlay.adopt(wanted.current(keys[start : start + _WRITTEN_ELEMENTS]))


def _differing(
    store: Database, staged: Database, table: str, key: str, condition: str
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each side's rows that the other side lacks or has otherwise, a range of keys at a time."""
    sides = (store, staged)
    keys = arrays.distinct(
        *(to_numpy(db.arrow(f"SELECT {key} FROM {table} WHERE {condition}")[key]) for db in sides)
    )
    for start in range(0, len(keys), _COMPARED_ROWS):
        chunk = keys[start : start + _COMPARED_ROWS]
        sql = f"FROM {table} WHERE {condition} AND {key} BETWEEN {chunk[0]} AND {chunk[-1]}"
        (in_ours, ours), (in_theirs, theirs) = (arrays.aligned(db.arrow(sql), key, chunk) for db in sides)
        differs = np.logical_or.reduce(
            [arrays.differs(ours[name], theirs[name]) for name in ours.column_names]
        )
        yield ours.filter(differs & in_ours), theirs.filter(differs & in_theirs)


def _differing_nodes(ours: NodeBlocks, theirs: NodeBlocks) -> Ints:
    ids = arrays.distinct(ours.nodes()[0], theirs.nodes()[0])
    (in_ours, our_records), (in_theirs, their_records) = ours.find(ids), theirs.find(ids)
    differing: Ints = ids[(in_ours != in_theirs) | (our_records != their_records).any(axis=1)]
    return differing
