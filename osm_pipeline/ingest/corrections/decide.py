"""A steward's decision on cases in quarantine."""

from collections.abc import Collection, Sequence

import numpy as np

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.plurals import counted
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.ingest.corrections.keep_whole import keep_as_asked, keep_whole
from osm_pipeline.ingest.corrections.transaction import change_locally, require_actor
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.guards.findings import Finding, until_no_new_suspects
from osm_pipeline.ingest.guards.quarantine import HELD
from osm_pipeline.ingest.guards.verdict import Screening
from osm_pipeline.ingest.overlay import flagged
from osm_pipeline.ingest.region.diff_clipper import note_for_the_region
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


def accept(store: Store, cases: Ints, author: Author) -> tuple[ChangeSet, list[str]]:
    """Lets upstream's edits through, except those that another case holds too. It warns of those."""
    require_actor(author, "A decision")
    author = author.doing(f"Accepts {_named(cases.tolist())}")

    def attempt(suspects: Sequence[Finding]) -> tuple[ChangeSet, list[str]]:
        acceptance = _Acceptance(store, cases, suspects)
        change_set = change_locally(
            store, acceptance.write, "quarantine_accepted", author, look=acceptance.judge
        )
        if not (others := acceptance.held_by_others):
            return change_set, []
        holder = _named(sorted({*others})).capitalize()
        return change_set, [
            f"{holder} still holds back {counted(len(others), 'element')} of what was accepted."
        ]

    return until_no_new_suspects(attempt)


class _Acceptance:
    """One attempt. The held edits may also reshape features that no guard has judged, as they stood still."""

    def __init__(self, store: Store, cases: Ints, suspects: Sequence[Finding]) -> None:
        self._store, self._cases, self._suspects = store, cases, suspects
        self._features = [key for (key,) in store.rows(_ACCEPTED, chosen=key_table(cases))]
        self.held_by_others: list[int] = []  # for each such element, a case that holds it

    def write(self, writer: ElementWriter, mapping: Mapping) -> None:
        store, self._screening = self._store, Screening(writer, self._suspects)
        held = store.arrow(_HELD_BY, chosen=key_table(self._cases))
        keys = to_numpy(held["key"])[to_numpy(held["other"].is_null())]
        editors = arrays.aligned(store.arrow(_LAST_EDITORS, wanted=key_table(keys)), "key", keys)[1]
        released = arrays.with_columns(
            writer.upstream(keys), **{name: editors[name] for name in AUTHORSHIP.names}
        )
        writer.authors.append(released.select(["key", "mapper"]))
        writer.quarantine.close(self._cases, "accepted")
        note_for_the_region(writer, released)
        writer.put(released, "accepted")
        keep_whole(writer, mapping, "accepted")
        self.held_by_others = [case for (case,) in store.rows(_STILL_HELD, wanted=held.select(["key"]))]

    def judge(self, writer: ElementWriter, lost_areas: Ints) -> None:
        self._screening.raise_new_suspects(lost_areas, accepted=self._features)


def reject(store: Store, cases: Ints, author: Author) -> ChangeSet:
    """The last good state stays, as an ordinary correction."""
    require_actor(author, "A decision")
    keys = to_numpy(store.arrow(_HELD_BY, chosen=key_table(cases))["key"])

    def write(writer: ElementWriter, mapping: Mapping) -> None:
        upstream, is_stand_in = writer.upstream(keys), flagged(writer.overlay.rows(), "is_stand_in", keys)
        writer.quarantine.close(cases, "rejected")
        writer.overlay.end(keys, "rejected")
        writer.overlay.cover(upstream, is_stand_in=is_stand_in)
        keep_as_asked(writer, mapping, "rejected")  # it closes the cases that held only the same edits

    return change_locally(
        store, write, "quarantine_rejected", author.doing(f"Rejects {_named(cases.tolist())}")
    )


def _named(cases: list[int]) -> str:
    more = f" and {len(cases) - _NAMED_IN_NOTE:,} more" if len(cases) > _NAMED_IN_NOTE else ""
    return f"case {', '.join(map(str, cases[:_NAMED_IN_NOTE]))}{more}"
