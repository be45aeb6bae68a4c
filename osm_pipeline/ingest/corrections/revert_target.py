"""Which edits a revert is asked to undo."""

from dataclasses import dataclass
from typing import Any

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.lineage.change_sets import change_sets_of_sequences
from osm_pipeline.lineage.mappers import spellings_of
from osm_pipeline.store.writer import Store

EDITS_OF = """
    SELECT * EXCLUDE (edited_at), coalesce({condition}, false) AS is_target FROM internal.element_edit
    WHERE is_applied AND key IN ({keys}) ORDER BY key, change_set_id, rowid
"""
_LOADS = ("initial_load", "reload")


@dataclass(frozen=True)
class Target:
    sequence: int | None
    osm_changeset: int | None
    mapper: str | None

    def __post_init__(self) -> None:
        if sum(each is not None for each in vars(self).values()) != 1:
            raise UsageError(
                "A revert undoes one thing.", "Give one of --sequence, --osm-changeset and --mapper."
            )

    def __str__(self) -> str:
        if self.mapper is not None:
            return f"the edits of {self.mapper}"
        return f"OSM changeset {self.osm_changeset}" if self.sequence is None else f"sequence {self.sequence}"

    def edits(self, store: Store) -> list[dict[str, Any]]:
        """For each element that it touched, its first edit and all since, by key and then in order."""
        condition, value = self._condition(store)
        query = EDITS_OF.format(
            condition=condition, keys=f"SELECT key FROM internal.element_edit WHERE {condition}"
        )
        rows, begun = store.arrow(query, {"value": value}).to_pylist(), set()
        edits = []
        for row in rows:
            if row["is_target"] or row["key"] in begun:
                begun.add(row["key"])
                edits.append(row)
        return edits

    def _condition(self, store: Store) -> tuple[str, Any]:
        kept_from = store.value("SELECT edits_from FROM internal.store")
        too_old = "they were pruned, or applied by a release that did not keep them"
        if self.sequence is not None:
            if not (found := change_sets_of_sequences(store, self.sequence, self.sequence)):
                raise BadInput(
                    f"No change set records {self}.", "`osm-pipeline changes` lists those there are."
                )
            if found[0].reason in _LOADS:
                raise cannot_supply(self, "it came with an extract, and not as a diff")
            if found[0].change_set_id < kept_from:
                raise cannot_supply(self, f"its edits are not on record, since {too_old}")
            return "change_set_id = $value", found[0].change_set_id
        value: Any = self.osm_changeset
        condition = "osm_changeset = $value"
        if self.mapper is not None:
            condition, value = "list_contains($value, mapper)", spellings_of(store.home, self.mapper)
        older = f"SELECT count(*) FROM feature_change_cause WHERE change_set_id < {kept_from} AND {condition}"
        if store.value(older, {"value": value}):
            raise cannot_supply(self, f"some of the edits are not on record, since {too_old}")
        if not store.value(f"SELECT count(*) FROM internal.element_edit WHERE {condition}", {"value": value}):
            raise BadInput(
                f"The store has no record of {self}.",
                "Check it with `osm-pipeline changes --by mapper`. "
                "Some feeds name no mappers and no changesets.",
            )
        return condition, value


def cannot_supply(target: Target, why: str) -> BadInput:
    return BadInput(
        f"The history cannot supply the state before {target}: {why}. Nothing was changed.",
        "Revert a later sequence or OSM changeset, "
        "or give the old state to `osm-pipeline apply --reason correction`.",
    )
