"""Carries out a revert, or tries one out."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from osm_pipeline._util.arrays import Ints
from osm_pipeline.ingest.corrections.revert import Conflict, Revert, WouldBreak
from osm_pipeline.ingest.corrections.revert_target import Target
from osm_pipeline.ingest.corrections.transaction import change_locally, require_actor
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.lineage.mappers import with_kept_mappers
from osm_pipeline.operations.impact import ChangedFeature, changed_features
from osm_pipeline.store.writer import Store


@dataclass(frozen=True)
class Reverted:
    change_set: ChangeSet | None  # None after a dry run, or if there was nothing to put back
    elements: int
    features: list[ChangedFeature]
    conflicts: list[Conflict]


def revert(
    store: Store,
    target: Target,
    features: Collection[int],
    classes: Collection[str],
    author: Author,
    dry_run: bool,
) -> Reverted:
    if not dry_run:
        require_actor(author, "A revert")
    plan = Revert(store, target, features, classes)
    if target.mappers:  # the note must not give away what the settings keep out of the store
        kept = with_kept_mappers(store, pa.table({"mapper": target.mappers}))["mapper"].to_pylist()
        target = replace(target, mappers=tuple(name or "a mapper" for name in kept))
    author = author.doing(f"Reverts {'some of ' if features or classes else ''}{target}")
    changed: list[ChangedFeature] = []

    def look(writer: ElementWriter, lost_areas: Ints) -> None:
        changed.extend(changed_features(store, writer.draft.id))

    while not plan.is_empty:
        with suppress(WouldBreak):
            done = change_locally(store, plan.write, "correction", author, dry_run=dry_run, look=look)
            return Reverted(None if dry_run else done, done.elements_changed, changed, plan.conflicts)
    return Reverted(None, 0, [], plan.conflicts)
