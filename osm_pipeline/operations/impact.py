"""What a sequence did or would do to the features and the products."""

from dataclasses import dataclass, field
from pathlib import Path

from osm_pipeline.errors import OutOfStep
from osm_pipeline.ingest.apply import dry_run, is_pending, read_file
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.lineage.change_sets import ChangeSet, Source, change_sets_of_sequences
from osm_pipeline.model.keys import label
from osm_pipeline.refresh.planner import Plan
from osm_pipeline.refresh.product_states import plan_for, plan_pending
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.store.writer import Store

_EXAMPLES = 20
_CHANGED = """
    WITH changes AS (FROM feature_change WHERE change_set_id = $id ORDER BY action <> 'deleted', feature_key
                     LIMIT $most)
    SELECT feature_key, action, coalesce(new_class_key, old_class_key),
           (SELECT arg_max(name, snapshot_key) FROM internal.version AS v
            WHERE v.feature_key = changes.feature_key AND snapshot_key <= $id)
    FROM changes ORDER BY action <> 'deleted', feature_key
"""


@dataclass(frozen=True)
class ChangedFeature:
    feature: str
    action: str
    class_key: str | None
    name: str | None


@dataclass(frozen=True)
class Impact:
    plan: Plan
    change_set: ChangeSet | None = None  # None for the plan of a `refresh`
    dry_run: bool = False
    examples: list[ChangedFeature] = field(default_factory=list)  # deletions first
    findings: list[str] = field(default_factory=list)  # of the guards, in a dry run


def impact(store: Store, file: Path | None = None, sequence: int | None = None) -> Impact:
    """Of a file or the next sequence as a dry run, of an applied sequence, or else of a refresh now."""
    if file is not None:
        changes, source = read_file(store, file)
    elif sequence is None:
        return Impact(plan_pending(store))
    elif is_pending(store.position(), sequence):
        diff = feed_of(store.home, store.position()).fetch(sequence)
        changes = read_changes(diff.path, diff.source, store.home.settings.limits)
        source = Source(diff.source, diff.sha256, diff.timestamp)
    elif applied := change_sets_of_sequences(store, sequence, sequence):
        return _of_change_set(store, applied[0], False, [])
    else:
        raise OutOfStep(
            f"No change set records sequence {sequence}.", "`osm-pipeline changes` lists those there are."
        )
    with dry_run(store, changes, source) as trial:
        return _of_change_set(store, trial.change_set, True, trial.findings)


def _of_change_set(store: Store, change_set: ChangeSet, is_dry: bool, findings: list[str]) -> Impact:
    id = change_set.change_set_id
    return Impact(
        plan_for(store, id, id), change_set, is_dry, changed_features(store, id, _EXAMPLES), findings
    )


def changed_features(store: Store, change_set_id: int, most: int | None = None) -> list[ChangedFeature]:
    rows = store.rows(_CHANGED, {"id": change_set_id, "most": most})
    return [ChangedFeature(label(key), *fields) for key, *fields in rows]
