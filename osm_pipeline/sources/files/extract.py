"""Reads an extract's header, and its elements in bounded batches."""

import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import osmium
import pyarrow as pa

from osm_pipeline._util.arrays import NO_KEYS, Ints, distinct, to_numpy
from osm_pipeline._util.processes import start_module
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import BadInput
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import label
from osm_pipeline.sources.files import opl_converter, opl_parser, osmium_errors, unicode_repair
from osm_pipeline.sources.files.element_checks import (
    history_file,
    refuse_overlong_ways,
    refuse_unlocated_nodes,
)
from osm_pipeline.sources.files.file_checks import readable_by_osmium, suits_osmium
from osm_pipeline.sources.files.file_type import OsmFile, sniff
from osm_pipeline.sources.files.xml_extract import Batch, xml_batches
from osm_pipeline.sources.files.xml_reader import XmlReader, table_of

_BATCH_BYTES = 6 << 20


@dataclass(frozen=True)
class Extract:
    file: OsmFile
    feed: str | None
    sequence: int | None
    timestamp: datetime | None
    locations_on_ways: bool
    suits_osmium: bool = True
    box: tuple[float, float, float, float] | None = None  # what its header says that it covers
    batches: Callable[[], Iterator[Batch]] | None = None  # if it stands for one moment of a history file


def open_extract(path: Path, origin: str, scratch: Path, *, is_history: bool = False) -> Extract:
    """Reads the header, and refuses a file that is no extract."""
    file = sniff(path, origin)
    if file.is_change:
        raise BadInput(
            f"{origin} is a change file, not an extract.",
            "Load an extract (.osm.pbf or .osm), then give this file to `osm-pipeline apply`.",
        )
    file = readable_by_osmium(file, scratch)
    if file.encoding == "xml":
        return Extract(file, None, None, None, locations_on_ways=True, suits_osmium=suits_osmium(file))
    try:
        with osmium.io.Reader(
            osmium.io.File(file.path.absolute(), file.osmium_format), osmium.osm.NOTHING
        ) as reader:
            header = reader.header()
    except osmium_errors.EXCEPTIONS as error:
        raise osmium_errors.explained(file, opl_converter.text_of(error)) from None
    if header.has_multiple_object_versions and not is_history:
        raise history_file(origin, "its header says so")
    sequence = header.get("osmosis_replication_sequence_number")
    return Extract(
        file=file,
        feed=header.get("osmosis_replication_base_url") or None,
        sequence=int(sequence) if sequence.isdigit() else None,
        timestamp=_moment(header.get("osmosis_replication_timestamp")),
        locations_on_ways=file.encoding != "pbf"
        or any(header.get(f"pbf_optional_feature_{n}") == "LocationsOnWays" for n in range(8)),
        box=(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)
        if (box := header.box()).valid()
        else None,
    )


def read_batches(extract: Extract, limits: Limits, progress: Progress) -> Iterator[Batch]:
    """The elements in file order. The last batches may give some again, mended or in part."""
    origin = extract.file.origin
    progress("Reading elements", 0, None)
    if extract.batches:
        yield from extract.batches()
        return
    for batch in _osmium_batches(extract, progress) if extract.suits_osmium else xml_batches(extract.file):
        bad_keys = to_numpy(batch.elements["key"])[~to_numpy(batch.elements["visible"])]
        if len(bad_keys):
            raise history_file(origin, f"it holds {label(bad_keys[0])} as deleted")
        refuse_overlong_ways(batch.elements, origin, limits.way_nodes)
        yield batch


def read_versions(extract: Extract, progress: Progress) -> Iterator[tuple[pa.Table, Ints]]:
    """Every version in a history file, in file order, with the keys that `unicode_repair` must look at."""
    file = extract.file
    if not extract.suits_osmium:
        yield from ((table_of(elements), NO_KEYS) for elements in XmlReader(file, strict=False).batches())
        return
    for text in _converted(file, opl_parser.osmium_format(opl_parser.ALL_METADATA), progress):
        lines = opl_parser.Lines(text, opl_parser.ALL_METADATA, file.origin)
        versions = lines.elements()
        yield versions, to_numpy(versions["key"])[lines.lines_beyond_the_basic_plane()]


def _osmium_batches(extract: Extract, progress: Progress) -> Iterator[Batch]:
    """The elements carry their timestamps only if the header has none."""
    file = extract.file
    metadata = opl_parser.VERSION_ONLY if extract.timestamp else opl_parser.WITH_TIME
    doubtful = [ELEMENTS.empty_table()]
    for text in _converted(file, opl_parser.osmium_format(metadata, extract.locations_on_ways), progress):
        lines = opl_parser.Lines(text, metadata, file.origin)
        elements = lines.elements()
        refuse_unlocated_nodes(elements, file.origin)
        doubtful.append(elements.take(distinct(lines.lines_beyond_the_basic_plane())))
        yield Batch(elements, lines.nodes_on_ways() if extract.locations_on_ways else None)
    elements = pa.concat_tables(doubtful)
    elements, changed = unicode_repair.mended(file, elements, distinct(to_numpy(elements["key"])))
    if len(changed):
        yield Batch(elements.take(changed), None)


def _converted(file: OsmFile, output_format: str, progress: Progress) -> Iterator[bytes]:
    command = (opl_converter.__name__, file.osmium_format, output_format)
    size = file.path.stat().st_size
    with (
        file.path.open("rb", buffering=0) as source,
        tempfile.TemporaryFile() as complaints,
        start_module(*command, stdin=source, stdout=subprocess.PIPE, stderr=complaints) as child,
    ):
        assert child.stdout
        _widen(child.stdout)
        try:
            while text := child.stdout.read(_BATCH_BYTES) + child.stdout.readline():
                if not text.endswith(b"\n"):
                    break
                # The child shares this file position.
                progress("Reading elements", os.lseek(source.fileno(), 0, os.SEEK_CUR), size)
                yield text
            if child.wait():
                if file.encoding == "xml":
                    deque(xml_batches(file), maxlen=0)  # Unlike osmium, this says where the fault is.
                complaints.seek(0)
                raise osmium_errors.explained(file, complaints.read().decode(errors="replace"))
        finally:
            child.kill()


def _widen(pipe: IO[bytes]) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _moment(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text).astimezone(UTC)
    except ValueError:
        return None
    return moment if moment.timestamp() > 0 else None
