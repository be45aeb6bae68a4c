"""Compares the feature table with a rebuild, from the stored elements or from an extract."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline._util.files import sha256_of
from osm_pipeline._util.progress import Progress
from osm_pipeline.errors import OutOfStep
from osm_pipeline.features.dependents import Effect, dependents_of
from osm_pipeline.features.row_differences import StoredRows, compare, differing_problems
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.join_feed import start_of_overlap
from osm_pipeline.ingest.rebuild import all_batches
from osm_pipeline.ingest.reload_elements import sync_elements
from osm_pipeline.ingest.store_feed import feed_of, obtaining
from osm_pipeline.ingest.update import read_diffs
from osm_pipeline.ingest.writer import Change, Writer
from osm_pipeline.lineage.change_sets import Source
from osm_pipeline.lineage.checks import Discrepancy
from osm_pipeline.region.footprints import Footprints
from osm_pipeline.region.later_diffs import LaterDiffs, newest_in
from osm_pipeline.region.outside_areas import OutsideAreas
from osm_pipeline.region.request import RegionRequest
from osm_pipeline.region.stage import adopt_region
from osm_pipeline.region.staging import staged_in_scratch
from osm_pipeline.region.zones import Zones
from osm_pipeline.sources.download import Obtained
from osm_pipeline.sources.files.extract import Extract, open_extract
from osm_pipeline.stewardship.corrections import covered_by_corrections
from osm_pipeline.stewardship.keep_whole import keep_whole
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import Position

_ELEMENT_WORDS = {
    Effect.CREATED: "the store lacks this element",
    Effect.DELETED: "the extract lacks this element",
}


@contextmanager
def reference_extract(writer: Writer, location: str, progress: Progress) -> Iterator[tuple[Store, Source]]:
    """The extract's elements in a scratch store. Refuses one whose header shows another sequence.

    A regional store may follow a feed that no extract is in step with, so an older one is brought up to it.
    """
    with (
        obtaining(writer.store.home, location, progress) as obtained,
        _staged(writer, obtained, progress) as scratch,
    ):
        yield scratch, Source(obtained.source, sha256_of(obtained.path))


@contextmanager
def _staged(writer: Writer, obtained: Obtained, progress: Progress) -> Iterator[Store]:
    store = writer.store
    home, zones, position = store.home, Zones.read(store), store.position()
    extract = open_extract(obtained.path, obtained.source, home.scratch)
    later = None
    if zones and extract.timestamp and _can_catch_up(position, extract):
        progress("Reading the diffs since the extract", 0, None)
        feed = feed_of(home, position)
        sequences = range(
            start_of_overlap(feed, extract.timestamp).sequence + 1, (position.sequence or 0) + 1
        )
        with read_diffs(home, feed, sequences) as diffs:
            later = LaterDiffs(map(newest_in, diffs), home.scratch / "later-diffs")
    else:
        _refuse_another_sequence(position, extract, is_regional=bool(zones))
    region = RegionRequest.keeping(zones, later) if zones else None
    with staged_in_scratch(
        writer.memory.tables, covered_by_corrections(store), extract, region, progress
    ) as (scratch, _):
        yield scratch


def against_elements(writer: Writer, progress: Progress) -> list[Discrepancy]:
    reference = "a rebuild from the stored elements"
    with writer.change_set("reconstruction", dry_run=True) as change:
        return _against_rebuild(change, "differs_from_elements", reference, progress, with_outside_areas=True)


def against_extract(writer: Writer, reference: Store, progress: Progress) -> list[Discrepancy]:
    """How the table differs from a full load of the extract, with the standing corrections applied."""
    with writer.change_set("reconstruction", dry_run=True) as change:
        store, elements, overlay = change.store, change.elements, Overlay(change)
        sync_elements(store, overlay, reference)
        if zones := Zones.read(reference):
            adopt_region(change, reference)
        keep_whole(overlay)
        edits = elements.edits()
        dependents = dependents_of(elements.tables, edits, store.home.settings.limits.relation_depth)
        found = _against_rebuild(change, "differs_from_extract", "the extract", progress)
        matters = _concern_the_region(elements, edits, zones) if zones else np.ones(len(edits), bool)
    reported = np.array(sorted(each.feature_key or 0 for each in found), np.int64)
    explained = arrays.distinct(dependents.causes[arrays.among(dependents.features, reported)])
    # An element that shapes no feature today still matters: to the views, and to later diffs.
    others = edits.filter(~arrays.among(to_numpy(edits["key"]), explained) & matters)
    return found + [
        Discrepancy(
            "element_differs", _ELEMENT_WORDS.get(effect, "the element differs from the extract's"), key
        )
        for key, effect in zip(others["key"].to_pylist(), others["effect"].to_pylist(), strict=True)
    ]


def _concern_the_region(writer: ElementWriter, edits: pa.Table, zones: Zones) -> Flags:
    """Around the region, either side may hold a little more than the other, and neither is wrong."""
    keys, depth = to_numpy(edits["key"]), writer.tables.store.home.settings.limits.relation_depth
    on_one_side = np.isin(to_numpy(edits["effect"]), (Effect.CREATED, Effect.DELETED))
    sides = (
        Footprints.of_keys(each, keys[on_one_side], depth) for each in (writer.tables_before, writer.tables)
    )
    return ~on_one_side | arrays.among(
        keys, arrays.distinct(*(each.keys[each.meet(zones.outline)] for each in sides))
    )


def _against_rebuild(
    change: Change, kind: str, reference: str, progress: Progress, *, with_outside_areas: bool = False
) -> list[Discrepancy]:
    found, stored, outside_areas = [], StoredRows(change.old_rows), OutsideAreas(change.store)
    for batch in all_batches(change, progress):
        stored_features, stored_problems = stored.of(batch.keys)
        differences = compare(stored_features, batch.features)
        for row, key in enumerate(differences.keys.tolist()):
            if not differences.had_row[row]:
                detail = f"{reference} has this feature, and the table does not"
            elif not differences.has_row[row]:
                detail = f"the table has this feature, and {reference} does not"
            else:
                detail = f"{reference} differs in {', '.join(differences.column_names(row))}"
            found.append(Discrepancy(kind, detail, key))
        problems = differing_problems(stored_problems, batch.problems)
        for key in problems[~arrays.among(problems, differences.keys)].tolist():
            found.append(Discrepancy(kind, f"{reference} differs in feature_problem", key))
        if with_outside_areas:
            for key in outside_areas.differing(batch.keys, batch.outside_areas).tolist():
                found.append(Discrepancy(kind, f"{reference} differs in outside_area", key))
    return sorted(found, key=lambda each: each.feature_key or 0)


def _can_catch_up(position: Position, extract: Extract) -> bool:
    if not (position.feed and position.source_time and extract.timestamp) or position.sequence in (
        None,
        extract.sequence,
    ):
        return False
    return extract.timestamp <= position.source_time


def _refuse_another_sequence(position: Position, extract: Extract, *, is_regional: bool) -> None:
    name = extract.file.origin
    if extract.sequence is not None and position.sequence is not None:
        if extract.sequence == position.sequence:
            return
        cause = f"{name} is at sequence {extract.sequence}, and the store at {position.sequence}."
    elif extract.timestamp and position.source_time and extract.timestamp != position.source_time:
        cause = f"{name} is of {extract.timestamp}, and the store of {position.source_time}."
    else:
        return
    if (
        is_regional
        and position.source_time
        and extract.timestamp
        and extract.timestamp > position.source_time
    ):
        cause = f"{name} is of {extract.timestamp}, and the store only of {position.source_time}."
        raise OutOfStep(cause, "Run `osm-pipeline update` first.")
    raise OutOfStep(
        cause,
        "Only equal sequences can be compared. Bring the store to the extract's with "
        "`osm-pipeline update --until N`, "
        "or use an extract whose header has the store's.",
    )
