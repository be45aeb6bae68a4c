"""Carries out a revert, or tries one out."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from osm_pipeline.ingest.corrections.revert import Conflict, Revert
from osm_pipeline.ingest.corrections.revert_target import Target
from osm_pipeline.ingest.corrections.transaction import change_locally, lay_over, require_actor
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
    plan, changed = Revert(store, target, features, classes), list[ChangedFeature]()
    if not len(plan.elements):
        return Reverted(None, 0, [], plan.conflicts)
    if target.mapper is not None:  # the note must not give away what the settings keep out of the store
        kept = with_kept_mappers(store, pa.table({"mapper": [target.mapper]}))["mapper"][0].as_py()
        target = replace(target, mapper=kept or "a mapper")
    change_set = change_locally(
        store,
        lambda writer: lay_over(writer, plan.elements),
        "correction",
        author.doing(f"Reverts {'some of ' if features or classes else ''}{target}"),
        dry_run=dry_run,
        look=lambda writer, lost_areas: changed.extend(changed_features(store, writer.draft.id)),
    )
    return Reverted(None if dry_run else change_set, len(plan.elements), changed, plan.conflicts)
