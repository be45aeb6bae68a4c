"""A steward's decision on cases in quarantine."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.plurals import counted, first_numbers
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.writer import Redo, Writer
from osm_pipeline.lineage.change_sets import Author, require_actor
from osm_pipeline.model.elements import AUTHORSHIP
from osm_pipeline.stewardship.guards.judges import Judge
from osm_pipeline.stewardship.keep_whole import keep_as_asked, keep_whole
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.stewardship.quarantine import HELD
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.live import Store

_OPEN = """
    SELECT case_id, sequence FROM internal.quarantine_case LEFT JOIN change_set USING (change_set_id)
    WHERE closed_by IS NULL ORDER BY case_id
"""
_HELD_BY = f"""
    SELECT key, bool_or(case_id IN (FROM chosen)) AS is_ours,
        max(case_id) FILTER (case_id NOT IN (FROM chosen)) AS other
    FROM internal.quarantine_element WHERE key IN ({HELD}) GROUP BY key HAVING is_ours ORDER BY key
"""
_STILL_HELD = f"""
    SELECT max(case_id) FROM internal.quarantine_element
    WHERE key IN ({HELD}) AND key IN (FROM wanted) GROUP BY key
"""
# The features of these cases, and those that were accepted after the last edit that these cases hold.
_ACCEPTED = """
    SELECT feature_key FROM internal.quarantine_case
    WHERE case_id IN (FROM chosen) OR status = 'accepted' AND closed_by >= (
        SELECT max(change_set_id) FROM internal.correction JOIN internal.quarantine_element USING (key)
        WHERE case_id IN (FROM chosen) AND ended_by IS NULL AND is_quarantine)
"""
_LAST_EDITORS = """
    SELECT key, osm_changeset AS changeset, mapper, edited_at FROM internal.element_edit
    WHERE key IN (FROM wanted) AND is_applied
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY change_set_id DESC, version DESC) = 1
"""


def chosen_cases(store: Store, cases: Collection[int], sequence: int | None, every: bool) -> Ints:
    if bool(cases) + (sequence is not None) + every != 1:
        raise UsageError("It is not clear which cases are meant.", "Give their ids, or --sequence, or --all.")
    sequences = dict(store.rows(_OPEN))
    if closed := [each for each in cases if each not in sequences]:
        raise BadInput(f"There is no open case {closed[0]}.", "`osm-pipeline quarantine` lists the cases.")
    chosen = sorted({*cases}) or [id for id, opened_at in sequences.items() if every or opened_at == sequence]
    if not chosen:
        which = "" if every else f" from sequence {sequence}"
        raise BadInput(f"No case{which} is open.", "`osm-pipeline quarantine` lists the cases.")
    return np.array(chosen, np.int64)


def accept(writer: Writer, cases: Ints, author: Author) -> None:
    """Lets upstream's edits through, except those that another case holds too. It warns of those."""
    require_actor(author, "A decision")
    author, store = author.doing(f"Accepts {_named(cases.tolist())}"), writer.store
    # The held edits may also reshape features that no guard has judged, as they stood still.
    judge, accepted = Judge(), [key for (key,) in store.rows(_ACCEPTED, chosen=key_table(cases))]
    while True:
        with suppress(Redo), writer.change_set("quarantine_accepted", author) as change:
            overlay = judge.begin(change)
            held = _release(overlay, cases)
            keep_whole(overlay, "accepted")
            if others := [case for (case,) in store.rows(_STILL_HELD, wanted=held)]:
                holder = _named(sorted({*others})).capitalize()
                change.warnings.append(
                    f"{holder} still holds back {counted(len(others), 'element')} of what was accepted."
                )
            judge.findings(rebuild(change), accepted)
            return


def _release(overlay: Overlay, cases: Ints) -> pa.Table:
    """Returns the keys of all that these cases held."""
    store = overlay.store
    held = store.arrow(_HELD_BY, chosen=key_table(cases))
    keys = to_numpy(held["key"])[to_numpy(held["other"].is_null())]
    editors = arrays.aligned(store.arrow(_LAST_EDITORS, wanted=key_table(keys)), "key", keys)[1]
    released = arrays.with_columns(
        overlay.upstream(keys), **{name: editors[name] for name in AUTHORSHIP.names}
    )
    overlay.change.elements.authors.append(released.select(["key", "mapper"]))
    overlay.quarantine.close(cases, "accepted")
    overlay.note_for_the_region(released)
    overlay.put(released, "accepted")
    return held.select(["key"])


def reject(writer: Writer, cases: Ints, author: Author) -> None:
    """The last good state stays, as an ordinary correction."""
    require_actor(author, "A decision")
    keys = to_numpy(writer.store.arrow(_HELD_BY, chosen=key_table(cases))["key"])
    with writer.change_set(
        "quarantine_rejected", author.doing(f"Rejects {_named(cases.tolist())}")
    ) as change:
        overlay = Overlay(change)
        upstream, is_stand_in = overlay.upstream(keys), overlay.corrections.are_stand_ins(keys)
        overlay.quarantine.close(cases, "rejected")
        overlay.corrections.end(keys, "rejected")
        overlay.corrections.cover(upstream, is_stand_in=is_stand_in)
        keep_as_asked(overlay, "rejected")  # it closes the cases that held only the same edits
        rebuild(change)


def _named(cases: list[int]) -> str:
    return f"case {first_numbers(cases)}"
