"""The table `feature_change_cause`: the elements behind each changed feature."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.dependents import Dependents, Effect
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.forgetting import remove_mappers
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.model.elements import AUTHORSHIP
from osm_pipeline.model.keys import TYPE_NAMES, id_of, type_of
from osm_pipeline.store.database import Database


def record_causes(
    draft: Draft,
    changed: Ints,
    edits: pa.Table,
    versions: pa.Table,
    dependents: Dependents,
    rekeyed: pa.Table,
    entered: Ints,
    left: Ints,
) -> None:
    """`changed` are the ascending keys of the features that did change; the rest leave no trace.

    `versions` are those of the elements that several OSM changesets edited. Each gets a cause of its own.
    A feature that has `entered` or `left` the region is also a cause of its own, with its last editor.
    """
    edit_keys = to_numpy(edits["key"])
    features, causes = dependents.features, dependents.causes
    sources = np.searchsorted(edit_keys, causes)
    effects = to_numpy(edits["effect"])[sources]
    if len(rekeyed):
        moved, areas, area_sources = _boundaries(rekeyed, dependents, sources, edits)
        features, causes = np.concatenate([features, moved]), np.concatenate([causes, areas])
        sources = np.concatenate([sources, area_sources])
        effects = np.concatenate([effects, np.full(len(moved), Effect.BOUNDARY_CHANGED)])
    order = np.lexsort((causes, features))
    first = arrays.starts_of_runs(features[order]) | arrays.starts_of_runs(causes[order])
    rows = order[first & arrays.among(features[order], changed)]
    features, causes, effects, sources = features[rows], causes[rows], effects[rows], pa.array(sources[rows])
    if len(crossed := np.concatenate([entered, left])):
        has_edit, latest = _latest_edits(crossed, features, to_numpy(sources), edits)
        features, causes = np.concatenate([features, crossed]), np.concatenate([causes, crossed])
        effects = np.append(
            effects, np.repeat([Effect.ENTERED_REGION, Effect.LEFT_REGION], [len(entered), len(left)])
        )
        sources = pa.concat_arrays([sources, pa.array(latest, mask=~has_edit)])
    authors = edits.select(AUTHORSHIP.names).take(sources)
    if len(versions):
        pairs, theirs = _by_each_editor(features, causes, effects, versions)
        others = np.flatnonzero(~arrays.among(np.arange(len(features)), pairs))
        authors = pa.concat_tables([authors.take(others), theirs.select(AUTHORSHIP.names)])
        effects = np.append(effects[others], to_numpy(theirs["effect"]))
        features, causes = (each[np.append(others, pairs)] for each in (features, causes))
    table = {
        "change_set_id": np.full(len(features), draft.id),
        "feature_key": features,
        "cause_type": pa.array(TYPE_NAMES).take(type_of(causes)),
        "cause_id": id_of(causes),
        "effect": pa.array([effect.name.lower() for effect in Effect]).take(effects),
        "osm_changeset": authors["changeset"],
        "mapper": authors["mapper"],
        "edited_at": authors["edited_at"],
    }
    draft.store.append("feature_change_cause", pa.table(table))


def _boundaries(
    rekeyed: pa.Table, dependents: Dependents, sources: Ints, edits: pa.Table
) -> tuple[Ints, Ints, Ints]:
    """For each feature, the changed areas that it left or joined, each with the last edit to that area."""
    features = np.tile(to_numpy(rekeyed["feature_key"]), 2)
    areas = np.concatenate([to_numpy(rekeyed[side], -1) for side in ("old_area", "new_area")])
    edited, latest = _latest_edits(areas, dependents.features, sources, edits)
    return features[edited], areas[edited], latest[edited]


def _latest_edits(wanted: Ints, features: Ints, sources: Ints, edits: pa.Table) -> tuple[Flags, Ints]:
    """Whether each wanted key is among `features`, and the row in `edits` of the newest of its `sources`."""
    times = to_numpy(edits["edited_at"].cast(pa.int64()))[sources]
    order = np.lexsort((-times, features))
    latest = order[arrays.starts_of_runs(features[order])]
    found, positions = arrays.look_up(wanted, features[latest])
    return found, np.append(sources[latest], 0)[positions]


def _by_each_editor(features: Ints, causes: Ints, effects: Ints, versions: pa.Table) -> tuple[Ints, pa.Table]:
    """The pairs whose element has several versions, each repeated with every version that bears on it."""
    keys, version_effects = to_numpy(versions["key"]), to_numpy(versions["effect"])
    pairs = np.flatnonzero(arrays.among(causes, keys) & (effects <= Effect.DELETED))
    in_pairs, rows = arrays.joined(causes[pairs], keys)
    pairs = pairs[in_pairs]
    # New tags on a node do nothing to its way.
    bears = (
        (features == causes)[pairs]
        | (version_effects[rows] >= Effect.MOVED)
        | (effects[pairs] < Effect.MOVED)
    )
    return pairs[bears], versions.take(rows[bears])


def forget_names(db: Database, names: Names) -> int | None:
    """Returns the first change set that had one."""
    return remove_mappers(db, names, "feature_change_cause", "change_set_id")
