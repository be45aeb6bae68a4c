"""Takes a correction back."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.features.members import all_parts
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.versions import last_versions
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author, require_actor
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import examples, label
from osm_pipeline.stewardship.corrections import standing
from osm_pipeline.stewardship.keep_whole import keep_whole
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.store.arrow_views import key_table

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


def withdraw(writer: Writer, change_set_id: int, author: Author) -> None:
    """Puts back what that correction still covers: an earlier correction, a case, or upstream's element."""
    require_actor(author, "A withdrawal")
    rows = standing(writer.store)
    keys = to_numpy(rows["key"])[
        (to_numpy(rows["made_by"]) == change_set_id) & ~to_numpy(rows["is_quarantine"])
    ]
    if not len(keys):
        raise BadInput(
            f"No correction of change set {change_set_id} is standing.",
            "`osm-pipeline corrections` lists them. A correction's id is its change_set_id.",
        )
    author = author.doing(f"Withdraws the correction of change set {change_set_id}")
    with writer.change_set("correction", author) as change:
        overlay, warnings = Overlay(change), change.warnings
        reopened = _put_back(overlay, change_set_id, keys)
        gave_way = keep_whole(overlay, deleted_since=0)
        warnings.extend(
            f"Case {case} is open again. Accept it to let upstream's edit through." for case in reopened
        )
        stay = keys[overlay.corrections.are_stand_ins(keys) & ~overlay.quarantine.guards(keys)]
        warnings.extend(f"{label(key)} stays, because a way or relation uses it." for key in stay.tolist())
        if len(gave_way):
            which = examples(gave_way.tolist())
            warnings.append(
                f"Other corrections depended on this one, and now have upstream's shape: {which}."
            )
        rebuild(change)


def _put_back(overlay: Overlay, change_set_id: int, keys: Ints) -> list[int]:
    """Returns the cases that are open again. A suspect edit comes through only by a steward's `accept`."""
    store = overlay.store
    earlier = store.arrow(_REPLACED, [change_set_id], wanted=key_table(keys))
    is_rejection = store.value(
        "SELECT reason = 'quarantine_rejected' FROM change_set WHERE change_set_id = ?", [change_set_id]
    )
    local = overlay.meant(keys) if is_rejection else as_elements(earlier)
    elements = last_versions(pa.concat_tables([overlay.upstream(keys), local]))
    elements = arrays.with_columns(elements, version=to_numpy(overlay.tables.current(keys)["version"]))
    made_by = to_numpy(arrays.aligned(earlier, "key", keys)[1]["made_by"]).copy()
    was_held = arrays.among(keys, to_numpy(local["key"])) & (made_by == 0)

    is_held, reopened = np.zeros(len(keys), bool), []
    for case in store.records(_CASES, {"id": change_set_id}, wanted=key_table(keys[was_held])):
        # Store format 2 kept no record of what a closed case had guarded.
        guarded = case["keys"] or all_parts(overlay.tables, np.array([case["feature_key"]]))
        if not (its := was_held & np.isin(keys, guarded)).any():
            continue
        if case["status"] == "rejected" and case["closed_by"] != change_set_id:
            made_by[its] = case["closed_by"]
        else:
            is_held |= its
            reopened += [case["case_id"]] if case["closed_by"] else []

    is_corrected = (made_by > 0) & ~is_held
    follows = ~is_held & ~is_corrected
    overlay.note_for_the_region(
        pa.concat_tables([elements.filter(~follows), overlay.upstream(keys[follows])])
    )
    overlay.put(elements.filter(is_held), "withdrawn", is_quarantine=True)
    overlay.put(elements.filter(is_corrected), "withdrawn", made_by=made_by[is_corrected])
    overlay.put(overlay.upstream(keys[follows]), "withdrawn")
    if reopened:
        overlay.quarantine.reopen(overlay.tables, np.array(reopened))
    return reopened
