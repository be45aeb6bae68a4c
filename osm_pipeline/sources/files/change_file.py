"""Reads one change file."""

import tempfile
from pathlib import Path

import numpy as np
import osmium
import pyarrow as pa

from osm_pipeline._util.arrays import NO_KEYS, distinct, to_numpy, with_columns
from osm_pipeline._util.files import is_disk_full
from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import BadInput
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import label
from osm_pipeline.sources.files import opl_converter, opl_parser, osmium_errors, unicode_repair
from osm_pipeline.sources.files.element_checks import refuse_overlong_ways, refuse_unlocated_nodes
from osm_pipeline.sources.files.file_checks import readable_by_osmium, suits_osmium
from osm_pipeline.sources.files.file_type import OsmFile, sniff
from osm_pipeline.sources.files.xml_reader import XmlReader, table_of

_BATCH_BYTES = 6 << 20


def read_changes(path: Path, origin: str, limits: Limits, *, strict: bool = False) -> pa.Table:
    """Every version in the file, in file order. Raises BadInput unless the whole file can be read.

    Nobody can mend a feed's diff, so only `strict` refuses an overlong way, a node without valid coordinates
    or a value that cannot be read. Otherwise the way comes whole, and what cannot be read is NULL.
    With `strict`, which is for corrections, an editor's save gives the elements that were edited in it.
    """
    file = sniff(path, origin)
    if file.is_change is False and not file.from_editor:
        raise BadInput(
            f"{origin} is an extract, not a change file.",
            "Give it to `osm-pipeline load`, or make a change file with `osmium derive-changes`.",
        )
    if file.from_editor and not strict:
        raise BadInput(
            f"{origin} is an editor's save, not a change file from a feed.",
            "Give it to `osm-pipeline apply --reason correction` for its edits, or to `osm-pipeline load`.",
        )
    with tempfile.TemporaryDirectory(prefix="osm-pipeline-") as scratch:
        file = readable_by_osmium(file, Path(scratch), limits.diff_unpacked_mb)
        converted = Path(scratch, "changes.opl")
        changes = _read_opl(file, converted) if _convert(file, converted, limits) else _read_xml(file, strict)
    if strict:
        refuse_unlocated_nodes(changes, origin)
        refuse_overlong_ways(changes, origin, limits.way_nodes)
    return changes


def _convert(file: OsmFile, target: Path, limits: Limits) -> bool:
    """Has osmium write the file as OPL. False for XML that osmium would misread, or gives up on."""
    try:
        # osmium parses ahead while the file is looked over.
        with opl_converter.reader_of(osmium.io.File(file.path.absolute(), file.osmium_format)) as reader:
            if not suits_osmium(file, limits.diff_unpacked_mb) or file.from_editor:
                return False
            opl_converter.copy(
                reader, osmium.io.File(target, opl_parser.osmium_format(opl_parser.ALL_METADATA))
            )
    except osmium_errors.EXCEPTIONS as error:
        if is_disk_full(error):
            raise OSError(f"{error} in {target.parent}") from None
        if file.encoding == "xml":
            return False
        raise osmium_errors.explained(file, opl_converter.text_of(error)) from None
    return True


def _read_opl(file: OsmFile, converted: Path) -> pa.Table:
    tables, doubtful = [ELEMENTS.empty_table()], [NO_KEYS]
    with converted.open("rb") as stream:
        while text := stream.read(_BATCH_BYTES) + stream.readline():
            lines = opl_parser.Lines(text, opl_parser.ALL_METADATA, file.origin)
            tables.append(lines.elements())
            doubtful.append(to_numpy(tables[-1]["key"])[lines.lines_beyond_the_basic_plane()])
    return unicode_repair.mended(file, pa.concat_tables(tables).combine_chunks(), distinct(*doubtful))[0]


def _read_xml(file: OsmFile, strict: bool) -> pa.Table:
    changes = pa.concat_tables(
        table_of(each for each in elements if each.edited or file.is_change)
        for elements in XmlReader(file, strict=strict).batches()
    ).combine_chunks()
    if file.from_editor and not len(changes):
        raise BadInput(
            f"{file.origin} is an editor's save in which nothing is marked as modified or deleted.",
            "Save it after the edits and before any upload, or give it to `osm-pipeline load`.",
        )
    keys, versions = to_numpy(changes["key"]), changes["version"]
    values, counts = np.unique(keys, return_counts=True)
    bad_keys = np.intersect1d(keys[to_numpy(versions.is_null())], values[counts > 1])
    if len(bad_keys):
        key = bad_keys[0]
        raise BadInput(
            f"{file.origin} holds {label(key)} more than once, with a version that is not valid, "
            "so the newest cannot be told.",
            "Mend the version in a copy of the file, and give that to `osm-pipeline apply --sequence`.",
        )
    return with_columns(changes, version=to_numpy(versions))
