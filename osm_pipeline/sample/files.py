"""Writing the sample: an extract, feeds of diffs and of OSM changesets, and the extract it should end as."""

import gzip
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from random import Random

import osmium

from osm_pipeline._util.files import writing_in
from osm_pipeline.sample.buildings import draw_buildings
from osm_pipeline.sample.editor import Editor
from osm_pipeline.sample.landscape import draw_boundaries, draw_landscape
from osm_pipeline.sample.osm_xml import GENERATOR, change_document, changeset_document, osm_document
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
    changesets: Path
    after: Path
    story: tuple[str, ...]


def write_sample(folder: Path, last: int | None = None) -> Sample:
    """Write the same bytes every time, over any earlier sample in the folder. `last` ends the feed early."""
    extract, feed, after = folder / "before.osm.pbf", folder / "updates", folder / "after.osm.pbf"
    changesets, random = folder / "changesets", Random(1)
    editor = _draw_town(random)
    story = []
    with writing_in((feed / diff_path(0)).parent):
        _write_extract(extract, editor, 0)
        _write_state(feed / sequence_path(0, ".state.txt"), 0)
        for sequence, line in enumerate(islice(tell_story(editor, random, _START), last), start=1):
            story.append(line)
            edits = editor.take_edits()
            uploads = sorted({each.upload for each in edits}, key=lambda upload: upload.changeset)
            _write_packed(feed / diff_path(sequence), change_document(edits))
            _write_packed(changesets / sequence_path(sequence, ".osm.gz"), changeset_document(uploads))
            _write_state(feed / sequence_path(sequence, ".state.txt"), sequence)
        _write_state(feed / "state.txt", len(story))
        (changesets / "state.yaml").write_text(f"sequence: {len(story)}\n")
        _write_extract(after, editor, len(story))
    return Sample(extract, feed, changesets, after, tuple(story))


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


def _write_packed(path: Path, document: bytes) -> None:
    with writing_in(path.parent):
        path.write_bytes(gzip.compress(document, mtime=0))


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
