"""Which edits a revert is asked to undo."""

from dataclasses import dataclass
from typing import Any

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.lineage.change_sets import change_sets_of_sequences
from osm_pipeline.lineage.mappers import spellings_of
from osm_pipeline.store.live import Store

_EDITS = """
    SELECT * EXCLUDE (edited_at), coalesce({condition}, false) AS is_target FROM internal.element_edit
    WHERE is_applied AND key IN (SELECT key FROM internal.element_edit WHERE {condition})
    ORDER BY key, change_set_id, rowid
"""
_LOADS = ("initial_load", "reload")
_TOO_OLD = "they were pruned, or applied by a release that did not keep them"


@dataclass(frozen=True)
class Target:
    sequences: tuple[int, ...] = ()
    osm_changesets: tuple[int, ...] = ()
    mappers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Two kinds could mean all of both, or only what they share.
        if sum(map(bool, vars(self).values())) != 1:
            raise UsageError(
                "A revert goes by one thing: sequences, OSM changesets or mappers.",
                "Give one of --sequence, --osm-changeset and --mapper, as often as you need it.",
            )

    def __str__(self) -> str:
        if self.mappers:
            return f"the edits of {', '.join(self.mappers)}"
        kind, numbers = (
            "sequence" if self.sequences else "OSM changeset",
            self.sequences or self.osm_changesets,
        )
        return f"{kind}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"

    def note(self, *, is_partial: bool = False) -> str:
        """For the change set of its revert, which fates.py knows by this."""
        return f"Reverts {'some of ' * is_partial}{self}"

    def edits(self, store: Store) -> list[dict[str, Any]]:
        """For each element that it touched, its first edit and all since, by key and then in order."""
        column = "change_set_id" if self.sequences else "mapper" if self.mappers else "osm_changeset"
        condition = f"{column} IN (SELECT unnest($values))"
        values = [
            *(Target(sequences=(each,))._change_set(store) for each in self.sequences),
            *(
                Target(osm_changesets=(each,))._recorded(store, condition, [each])[0]
                for each in self.osm_changesets
            ),
            *(
                name
                for each in self.mappers
                for name in Target(mappers=(each,))._recorded(
                    store, condition, spellings_of(store.home, each)
                )
            ),
        ]
        edits, begun = [], set()
        for row in store.arrow(_EDITS.format(condition=condition), {"values": values}).to_pylist():
            if row["is_target"] or row["key"] in begun:
                begun.add(row["key"])
                edits.append(row)
        return edits

    def _change_set(self, store: Store) -> int:
        (sequence,) = self.sequences
        if not (found := change_sets_of_sequences(store, sequence, sequence)):
            raise BadInput(f"No change set records {self}.", "`osm-pipeline changes` lists those there are.")
        if found[0].reason in _LOADS:
            raise cannot_supply(self, "the store last got it with an extract, and not as a diff")
        if found[0].change_set_id < store.value("SELECT edits_from FROM internal.store"):
            raise cannot_supply(self, f"its edits are not on record, since {_TOO_OLD}")
        return found[0].change_set_id

    def _recorded(self, store: Store, condition: str, values: list[Any]) -> list[Any]:
        """The values, if all the edits that have them are on record."""
        older = f"""SELECT count(*) FROM feature_change_cause
                    WHERE change_set_id < (SELECT edits_from FROM internal.store) AND {condition}"""
        if store.value(older, {"values": values}):
            raise cannot_supply(self, f"some of the edits are not on record, since {_TOO_OLD}")
        if not store.value(
            f"SELECT count(*) FROM internal.element_edit WHERE {condition}", {"values": values}
        ):
            raise BadInput(
                f"The store has no record of {self}.",
                "Check it with `osm-pipeline changes --by mapper`. "
                "Some feeds name no mappers and no OSM changesets.",
            )
        return values


def cannot_supply(target: Target, why: str) -> BadInput:
    return BadInput(
        f"The history cannot supply the state before {target}: {why}. Nothing was changed.",
        "Revert a later sequence or OSM changeset, leave that feature out with --feature or --class, "
        "or give the old state to `osm-pipeline apply --reason correction`.",
    )
