"""The transaction that every local change of the elements goes through."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline._util.plurals import counted
from osm_pipeline.errors import UsageError
from osm_pipeline.features.dependents import are_in_use
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.ingest.apply import read_file
from osm_pipeline.ingest.corrections.keep_whole import keep_as_asked
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.rebuild_features import propagate
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.region.diff_clipper import note_for_the_region
from osm_pipeline.lineage.change_sets import NO_SOURCE, Author, ChangeSet, Draft, Reason, Source
from osm_pipeline.model.keys import examples
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.writer import Store

log = logging.getLogger(__name__)

LocalReason = Literal["correction", "survey"]


def apply_correction(store: Store, path: Path, reason: LocalReason, author: Author) -> ChangeSet:
    """Lays the file's elements over upstream's, without moving the sequence."""
    require_actor(author, f"A {reason}")
    changes, source = read_file(store, path, strict=True)

    def write(writer: ElementWriter, mapping: Mapping) -> None:
        lay_over(writer, changes, str(path))
        named = arrays.distinct(to_numpy(changes["key"]))
        warn_of_breaks(keep_as_asked(writer, mapping, deleted_since=0, on_purpose=named))

    return change_locally(store, write, reason, author, source)


def warn_of_breaks(features: Ints) -> None:
    if len(features):
        what = f"This correction breaks {counted(len(features), 'feature')}, as `feature_problem` shows"
        log.warning(
            f"Warning: {what} ({examples(features.tolist())}). `osm-pipeline withdraw` takes it back."
        )


def require_actor(author: Author, what: str) -> None:
    if not (author.actor or "").strip():
        raise UsageError(
            f"{what} needs --actor, which is recorded on the change set.",
            "Add --actor NAME. In Dagster, fill in `actor` in the run's configuration.",
        )


def lay_over(
    writer: ElementWriter, elements: pa.Table, origin: str | None = None, *, was_here: bool = False
) -> None:
    """Without an `origin`, the elements come from the store's own records, and so may be any."""
    note_for_the_region(writer, elements, was_here=was_here)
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


def change_locally(
    store: Store,
    write: Callable[[ElementWriter, Mapping], None],
    reason: Reason,
    author: Author,
    source: Source = NO_SOURCE,
    *,
    dry_run: bool = False,
    look: Callable[[ElementWriter, Ints], None] = lambda writer, lost_areas: None,
) -> ChangeSet:
    """`write` also keeps the features whole. `look` is called between the rows and the commit."""
    mapping = mapping_in_force(store)
    with store.transaction(commit=not dry_run):
        writer = ElementWriter(Draft(store))
        write(writer, mapping)
        look(writer, propagate(writer, mapping))
        change_set = writer.draft.close(reason, author, source)
    store.save_state()
    return change_set
