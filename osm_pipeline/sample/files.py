"""Writing the sample: an extract, its replication folder, and the extract it should end as."""

import gzip
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import osmium

from osm_pipeline._util.files import writing_in
from osm_pipeline.sample.boundaries import draw_boundaries
from osm_pipeline.sample.buildings import draw_buildings
from osm_pipeline.sample.editor import Editor
from osm_pipeline.sample.landscape import draw_landscape
from osm_pipeline.sample.osm_xml import GENERATOR, change_document, osm_document
from osm_pipeline.sample.story import DIFF_INTERVAL, tell_story
from osm_pipeline.sample.transport import draw_transport
from osm_pipeline.sources.replication.state import iso_time, state_text
from osm_pipeline.sources.replication.transport import diff_path, sequence_path

_START = datetime(2024, 5, 1, 6, tzinfo=UTC)


@dataclass(frozen=True)
class Sample:
    """`story[n - 1]` says what happens in sequence n."""

    extract: Path
    feed: Path
    after: Path
    story: tuple[str, ...]


def write_sample(folder: Path) -> Sample:
    """Write the same bytes every time, over any earlier sample in the folder."""
    extract, feed, after = folder / "before.osm.pbf", folder / "updates", folder / "after.osm.pbf"
    random = Random(1)
    editor = _draw_town(random)
    story = []
    with writing_in((feed / diff_path(0)).parent):
        _write_extract(extract, editor, 0)
        _write_state(feed / sequence_path(0, ".state.txt"), 0)
        for sequence, line in enumerate(tell_story(editor, random, _START), start=1):
            story.append(line)
            diff = gzip.compress(change_document(editor.take_edits()), mtime=0)
            (feed / diff_path(sequence)).write_bytes(diff)
            _write_state(feed / sequence_path(sequence, ".state.txt"), sequence)
        _write_state(feed / "state.txt", len(story))
        _write_extract(after, editor, len(story))
    return Sample(extract, feed, after, tuple(story))


def _draw_town(random: Random) -> Editor:
    editor = Editor(_START - timedelta(days=400))
    draw_transport(editor)
    editor.begin_upload(2, _START - timedelta(days=300))
    draw_landscape(editor)
    editor.begin_upload(3, _START - timedelta(days=200))
    draw_buildings(editor, random)
    editor.begin_upload(4, _START - timedelta(days=100))
    draw_boundaries(editor)
    editor.take_edits()  # These belong to the extract, not to the first diff.
    return editor


def _time_of(sequence: int) -> datetime:
    return _START + sequence * DIFF_INTERVAL


def _write_state(path: Path, sequence: int) -> None:
    path.write_bytes(state_text(sequence, _time_of(sequence)).encode())


def _write_extract(path: Path, editor: Editor, sequence: int) -> None:
    header = osmium.io.Header()
    header.set("generator", GENERATOR)
    header.set("sorting", "Type_then_ID")
    header.set("osmosis_replication_sequence_number", str(sequence))
    header.set("osmosis_replication_timestamp", iso_time(_time_of(sequence)))
    document = osmium.io.FileBuffer(osm_document(editor.current()), "osm")
    with (
        osmium.io.Reader(document) as reader,
        osmium.SimpleWriter(path, header=header, overwrite=True) as writer,
    ):
        osmium.apply(reader, writer)
