"""A steward's decision on cases in quarantine."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.plurals import counted
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.ingest.corrections.transaction import change_locally, note_for_the_region, require_actor
from osm_pipeline.ingest.element_writer import ElementWriter, covered_by_corrections
from osm_pipeline.ingest.guards.quarantine import HELD
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.model.elements import AUTHORSHIP
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.writer import Store

_NAMED_IN_NOTE = 20
_OPEN = """
    SELECT case_id, sequence FROM internal.quarantine_case LEFT JOIN change_set USING (change_set_id)
    WHERE closed_by IS NULL ORDER BY case_id
"""
_HELD_BY = f"""
    SELECT key, bool_or(case_id IN (FROM chosen)) AS is_ours,
        max(case_id) FILTER (case_id NOT IN (FROM chosen)) AS other
    FROM internal.quarantine_element WHERE key IN ({HELD}) GROUP BY key HAVING is_ours ORDER BY key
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


def accept(store: Store, cases: Ints, author: Author) -> tuple[ChangeSet, list[str]]:
    """Lets upstream's edits through, except those that another case holds too. It warns of those."""
    require_actor(author, "A decision")
    held = store.arrow(_HELD_BY, chosen=key_table(cases))
    others = held["other"].drop_null().to_pylist()
    keys = to_numpy(held["key"])[to_numpy(held["other"].is_null())]
    editors = arrays.aligned(store.arrow(_LAST_EDITORS, wanted=key_table(keys)), "key", keys)[1]
    upstream = arrays.with_columns(
        _upstream(store, keys), **{name: editors[name] for name in AUTHORSHIP.names}
    )

    def write(writer: ElementWriter) -> None:
        writer.quarantine.close(cases, "accepted")
        note_for_the_region(writer, upstream)
        writer.release(upstream)

    warning = (
        f"{_named(sorted({*others}))} still holds back "
        f"{counted(len(others), 'element')} of what was accepted."
    )
    change_set = change_locally(
        store, write, "quarantine_accepted", author.doing(f"Accepts {_named(cases.tolist())}")
    )
    return change_set, [warning[0].upper() + warning[1:]] if others else []


def reject(store: Store, cases: Ints, author: Author) -> ChangeSet:
    """The last good state stays, as an ordinary correction."""
    require_actor(author, "A decision")
    upstream = _upstream(store, to_numpy(store.arrow(_HELD_BY, chosen=key_table(cases))["key"]))

    def write(writer: ElementWriter) -> None:
        writer.quarantine.close(cases, "rejected")
        writer.keep_as_corrections(upstream)
        writer.quarantine.close_if_empty("rejected")  # those that held nothing but the same edits

    return change_locally(
        store, write, "quarantine_rejected", author.doing(f"Rejects {_named(cases.tolist())}")
    )


def _upstream(store: Store, keys: Ints) -> pa.Table:
    return arrays.aligned(covered_by_corrections(store), "key", keys)[1]


def _named(cases: list[int]) -> str:
    more = f" and {len(cases) - _NAMED_IN_NOTE:,} more" if len(cases) > _NAMED_IN_NOTE else ""
    return f"case {', '.join(map(str, cases[:_NAMED_IN_NOTE]))}{more}"
