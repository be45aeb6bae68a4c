"""Reads one change file."""

import tempfile
from pathlib import Path

import osmium
import pyarrow as pa

from osm_pipeline.elements import ELEMENTS
from osm_pipeline.errors import BadInput
from osm_pipeline.settings import Limits
from osm_pipeline.sources import opl
from osm_pipeline.sources.sniff import check_size, sniff, unreadable

_BATCH_BYTES = 16 << 20


def read_changes(path: Path, origin: str, limits: Limits) -> pa.Table:
    """Every version in the file, in file order. Raises BadInput unless the whole file is good."""
    file = sniff(path, origin)
    if file.is_change is False:
        raise BadInput(
            f"{origin} is an extract, not a change file.",
            "Give it to `osm-pipeline load`, or make a change file with `osmium derive-changes`.",
        )
    check_size(file, limits.diff_unpacked_mb)
    wanted = osmium.osm.NODE | osmium.osm.WAY | osmium.osm.RELATION
    tables = [ELEMENTS.empty_table()]
    with tempfile.NamedTemporaryFile(prefix="osm-pipeline-") as converted:
        target = osmium.io.File(converted.name, opl.osmium_format(opl.ALL_METADATA))
        try:
            with (
                osmium.io.Reader(osmium.io.File(path.absolute(), file.osmium_format), wanted) as reader,
                osmium.SimpleWriter(target, overwrite=True) as writer,
            ):
                osmium.apply(reader, writer)
        except (RuntimeError, ValueError, IndexError, osmium.InvalidLocationError) as error:
            if "No space left" in str(error):
                raise OSError(28, "No space left on device", converted.name) from None
            raise unreadable(file, error) from None
        while text := converted.read(_BATCH_BYTES) + converted.readline():
            tables.append(opl.Lines(text, opl.ALL_METADATA, origin, limits.way_nodes).elements())
    return pa.concat_tables(tables).combine_chunks()
