"""Reads one change file."""

import tempfile
from pathlib import Path

import osmium
import pyarrow as pa

from osm_pipeline.arrays import NO_KEYS, distinct, numbers
from osm_pipeline.elements import ELEMENTS
from osm_pipeline.errors import BadInput
from osm_pipeline.files import is_disk_full
from osm_pipeline.settings import Limits
from osm_pipeline.sources import opl, plane_16
from osm_pipeline.sources.sniff import sniff, unreadable
from osm_pipeline.sources.soundness import check_size, readable_by_osmium

_BATCH_BYTES = 6 << 20


def read_changes(path: Path, origin: str, limits: Limits, *, strict: bool = False) -> pa.Table:
    """Every version in the file, in file order. Raises BadInput unless the whole file can be read.

    Nobody can mend a feed's diff, so only `strict` refuses an overlong way or a node without valid
    coordinates. Otherwise the row builder lists them as problems.
    """
    file = sniff(path, origin)
    if file.is_change is False:
        raise BadInput(
            f"{origin} is an extract, not a change file.",
            "Give it to `osm-pipeline load`, or make a change file with `osmium derive-changes`.",
        )
    check_size(file, limits.diff_unpacked_mb)
    wanted = osmium.osm.NODE | osmium.osm.WAY | osmium.osm.RELATION
    tables, doubtful = [ELEMENTS.empty_table()], [NO_KEYS]
    with (
        tempfile.TemporaryDirectory(prefix="osm-pipeline-") as scratch,
        Path(scratch, "changes.opl").open("w+b") as converted,
    ):
        file = readable_by_osmium(file, Path(scratch))
        target = osmium.io.File(converted.name, opl.osmium_format(opl.ALL_METADATA))
        try:
            with (
                osmium.io.Reader(osmium.io.File(file.path.absolute(), file.osmium_format), wanted) as reader,
                osmium.SimpleWriter(target, overwrite=True) as writer,
            ):
                osmium.apply(reader, writer)
        except (RuntimeError, ValueError, IndexError, osmium.InvalidLocationError) as error:
            if is_disk_full(error):
                raise OSError(f"{error} in {scratch}") from None
            raise unreadable(origin, error) from None
        while text := converted.read(_BATCH_BYTES) + converted.readline():
            lines = opl.Lines(text, opl.ALL_METADATA, origin, limits.way_nodes if strict else None)
            tables.append(lines.elements())
            doubtful.append(numbers(tables[-1]["key"])[lines.lines_beyond_the_basic_plane()])
        return plane_16.mended(file, pa.concat_tables(tables).combine_chunks(), distinct(*doubtful))[0]
