"""Makes the stored elements equal those of a staged extract."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.arrays import Ints, numbers
from osm_pipeline.ingest.editor import Editor
from osm_pipeline.keys import NODE, RELATION, WAY
from osm_pipeline.store.database import Database
from osm_pipeline.store.element_tables import ElementTables
from osm_pipeline.store.node_blocks import NodeBlocks, decoded

_COMPARED_ROWS = 65_536
_WRITTEN_ELEMENTS = 250_000


def sync_elements(editor: Editor, staged: Database) -> None:
    """Standing corrections stay, unless the extract has a newer version of their element, or lacks it."""
    live = editor.tables.db
    suspects = [editor.corrected_keys()]
    for ours, theirs in _differing(live, staged, "internal.node_block", "block", "true"):
        sides = (NodeBlocks.from_rows(decoded(rows)) for rows in (ours, theirs))
        suspects.append(_differing_nodes(*sides) * 10 + NODE)
    for kind in (NODE, WAY, RELATION):
        for pair in _differing(live, staged, "internal.element", "key", f"kind = {kind}"):
            suspects += [numbers(rows["key"]) for rows in pair]
    keys = arrays.distinct(*suspects)
    for start in range(0, len(keys), _WRITTEN_ELEMENTS):
        editor.adopt(ElementTables(staged).current(keys[start : start + _WRITTEN_ELEMENTS]))


def _differing(
    live: Database, staged: Database, table: str, key: str, condition: str
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each side's rows that the other side lacks or has otherwise, a range of keys at a time."""
    sides = (live, staged)
    keys = arrays.distinct(
        *(numbers(db.arrow(f"SELECT {key} FROM {table} WHERE {condition}")[key]) for db in sides)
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
