"""What a sequence did or would do to the features and the products."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from osm_pipeline.errors import OutOfStep
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.ingest.update import is_pending, read_diffs, read_file, run_stages
from osm_pipeline.ingest.writer import Redo, Writer
from osm_pipeline.lineage.change_sets import ChangeSet, change_sets_of_sequences
from osm_pipeline.lineage.listings import ChangedFeature, changed_features
from osm_pipeline.products.refresh.planner import Plan
from osm_pipeline.products.refresh.product_states import plan_for, plan_pending
from osm_pipeline.stewardship.guards.judges import Judge
from osm_pipeline.store.live import Store

_EXAMPLES = 20


@dataclass(frozen=True)
class Impact:
    plan: Plan
    change_set: ChangeSet | None = None  # None for the plan of a `refresh`
    dry_run: bool = False
    examples: list[ChangedFeature] = field(default_factory=list)  # deletions first
    findings: list[str] = field(default_factory=list)  # of the guards, in a dry run


def impact(writer: Writer, file: Path | None = None, sequence: int | None = None) -> Impact:
    """Of a file or the next sequence as a dry run, of an applied sequence, or else of a refresh now."""
    store, position = writer.store, writer.store.position()
    if file is not None:
        diff = replace(
            read_file(store, file), sequence=None if position.sequence is None else position.sequence + 1
        )
    elif sequence is None:
        return Impact(plan_pending(store))
    elif is_pending(position, sequence):
        with read_diffs(store.home, feed_of(store.home, position), range(sequence, sequence + 1)) as diffs:
            (diff,) = diffs
    elif applied := change_sets_of_sequences(store, sequence, sequence):
        return _of_change_set(store, applied[0], False, [])
    else:
        raise OutOfStep(
            f"No change set records sequence {sequence}.", "`osm-pipeline changes` lists those there are."
        )
    judge = Judge()  # unlike a sequence's own, it minds no hold and places none
    while True:
        with suppress(Redo), writer.change_set("replication", source=diff.source, dry_run=True) as change:
            run_stages(change, judge, diff)
            return _of_change_set(store, change.record(), True, judge.reasons_to_hold)


def _of_change_set(store: Store, change_set: ChangeSet, is_dry: bool, findings: list[str]) -> Impact:
    id = change_set.change_set_id
    return Impact(
        plan_for(store, id, id), change_set, is_dry, changed_features(store, id, _EXAMPLES), findings
    )
