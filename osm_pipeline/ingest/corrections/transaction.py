"""The transaction that every local change of the elements goes through."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.errors import UsageError
from osm_pipeline.features.dependents import are_in_use
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest.apply import read_file
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.rebuild_features import propagate
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.region.diff_clipper import DiffClipper
from osm_pipeline.lineage.change_sets import NO_SOURCE, Author, ChangeSet, Draft, Reason, Source
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.writer import Store

LocalReason = Literal["correction", "survey"]


def apply_correction(store: Store, path: Path, reason: LocalReason, author: Author) -> ChangeSet:
    """Lays the file's elements over upstream's, without moving the sequence."""
    require_actor(author, f"A {reason}")
    changes, source = read_file(store, path, strict=True)
    return change_locally(store, lambda writer: lay_over(writer, changes, str(path)), reason, author, source)


def require_actor(author: Author, what: str) -> None:
    if not (author.actor or "").strip():
        raise UsageError(
            f"{what} needs --actor, which is recorded on the change set.",
            "Add --actor NAME. In Dagster, fill in `actor` in the run's configuration.",
        )


def lay_over(writer: ElementWriter, elements: pa.Table, origin: str | None = None) -> None:
    """Without an `origin`, the elements come from the store's own records, and so may be any."""
    note_for_the_region(writer, elements)
    writer.correct(elements, origin)


def still_used(tables: ElementTables, elements: pa.Table) -> Flags:
    """Those of the deletes among these elements that would take a part from a way or relation that stays."""
    keys, is_used = to_numpy(elements["key"]), np.zeros(len(elements), bool)
    depth = tables.store.home.settings.limits.relation_depth
    while (gone := ~to_numpy(elements["visible"]) & ~is_used).any():
        more = are_in_use(tables.as_now(run_of(elements.filter(~is_used))), keys[gone], depth)
        if not more.any():
            break
        is_used[gone] = more
    return is_used


def note_for_the_region(writer: ElementWriter, elements: pa.Table) -> None:
    if len(elements) and (zones := Zones.of(writer.tables.store)):
        DiffClipper(writer, zones).note_correction(elements)


def change_locally(
    store: Store,
    write: Callable[[ElementWriter], None],
    reason: Reason,
    author: Author,
    source: Source = NO_SOURCE,
    *,
    dry_run: bool = False,
    look: Callable[[ElementWriter, Ints], None] = lambda writer, lost_areas: None,
) -> ChangeSet:
    """`look` is called once the rows are written, and before the transaction ends."""
    mapping = mapping_in_force(store)
    with store.transaction(commit=not dry_run):
        writer = ElementWriter(Draft(store))
        write(writer)
        look(writer, propagate(writer, mapping))
        change_set = writer.draft.close(reason, author, source)
    store.save_state()
    return change_set
