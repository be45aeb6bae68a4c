"""Takes a correction back."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.members import all_parts
from osm_pipeline.ingest.corrections.keep_whole import keep_whole
from osm_pipeline.ingest.corrections.transaction import change_locally, require_actor
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.overlay import standing
from osm_pipeline.ingest.region.diff_clipper import note_for_the_region
from osm_pipeline.ingest.version_rules import last_versions
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import examples, label
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.writer import Store

_REPLACED = "FROM internal.replaced_correction WHERE replaced_by = ? AND key IN (FROM wanted) ORDER BY key"
# The cases that were open when this change set came, and whose edits have not been let through since.
_CASES = """
    SELECT case_id, status, closed_by, feature_key,
           list(key) FILTER (key IN (FROM wanted)) AS keys
    FROM internal.quarantine_case
    LEFT JOIN (FROM internal.quarantine_element UNION ALL FROM internal.decided_element) USING (case_id)
    WHERE change_set_id <= $id AND coalesce(closed_by >= $id, true)
      AND status IN ('open', 'rejected', 'corrected')
    GROUP BY ALL ORDER BY case_id
"""


def withdraw(store: Store, change_set_id: int, author: Author) -> tuple[ChangeSet, list[str]]:
    """Puts back what that correction still covers: an earlier correction, a case, or upstream's element."""
    require_actor(author, "A withdrawal")
    rows = standing(store)
    keys = to_numpy(rows["key"])[
        (to_numpy(rows["made_by"]) == change_set_id) & ~to_numpy(rows["is_quarantine"])
    ]
    if not len(keys):
        raise BadInput(
            f"No correction of change set {change_set_id} is standing.",
            "`osm-pipeline corrections` lists them. A correction's id is its change_set_id.",
        )
    warnings: list[str] = []

    def write(writer: ElementWriter, mapping: Mapping) -> None:
        reopened = _put_back(writer, change_set_id, keys)
        gave_way = keep_whole(writer, mapping, deleted_since=0)
        warnings.extend(
            f"Case {case} is open again. Accept it to let upstream's edit through." for case in reopened
        )
        stay = keys[writer.overlay.are_stand_ins(keys) & ~writer.quarantine.guards(keys)]
        warnings.extend(f"{label(key)} stays, because a way or relation uses it." for key in stay.tolist())
        if len(gave_way):
            which = examples(gave_way.tolist())
            warnings.append(
                f"Other corrections depended on this one, and now have upstream's shape: {which}."
            )

    author = author.doing(f"Withdraws the correction of change set {change_set_id}")
    return change_locally(store, write, "correction", author), warnings


def _put_back(writer: ElementWriter, change_set_id: int, keys: Ints) -> list[int]:
    """Returns the cases that are open again. A suspect edit comes through only by a steward's `accept`."""
    store = writer.tables.store
    earlier = store.arrow(_REPLACED, [change_set_id], wanted=key_table(keys))
    is_rejection = store.value(
        "SELECT reason = 'quarantine_rejected' FROM change_set WHERE change_set_id = ?", [change_set_id]
    )
    local = writer.meant(keys) if is_rejection else as_elements(earlier)
    elements = last_versions(pa.concat_tables([writer.upstream(keys), local]))
    elements = arrays.with_columns(elements, version=to_numpy(writer.tables.current(keys)["version"]))
    made_by = to_numpy(arrays.aligned(earlier, "key", keys)[1]["made_by"]).copy()
    was_held = arrays.among(keys, to_numpy(local["key"])) & (made_by == 0)

    is_held, reopened = np.zeros(len(keys), bool), []
    for case in store.records(_CASES, {"id": change_set_id}, wanted=key_table(keys[was_held])):
        # Store format 2 kept no record of what a closed case had guarded.
        guarded = case["keys"] or all_parts(writer.tables, np.array([case["feature_key"]]))
        if not (its := was_held & np.isin(keys, guarded)).any():
            continue
        if case["status"] == "rejected" and case["closed_by"] != change_set_id:
            made_by[its] = case["closed_by"]
        else:
            is_held |= its
            reopened += [case["case_id"]] if case["closed_by"] else []

    is_corrected = (made_by > 0) & ~is_held
    follows = ~is_held & ~is_corrected
    note_for_the_region(writer, pa.concat_tables([elements.filter(~follows), writer.upstream(keys[follows])]))
    writer.put(elements.filter(is_held), "withdrawn", is_quarantine=True)
    writer.put(elements.filter(is_corrected), "withdrawn", made_by=made_by[is_corrected])
    writer.put(writer.upstream(keys[follows]), "withdrawn")
    if reopened:
        writer.quarantine.reopen(writer.tables, np.array(reopened))
    return reopened
