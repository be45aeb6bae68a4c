"""Applies the list of removals to the tables of one store."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
from msgspec import structs

from osm_pipeline.ingest.changesets import deliver
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.writer import Change
from osm_pipeline.lineage import causes, change_sets, element_edits, product_rows, watched_changes
from osm_pipeline.lineage.forgetting import mappers_in
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.lineage.removal_list import Removal, versions_in
from osm_pipeline.model.keys import label
from osm_pipeline.stewardship import quarantine
from osm_pipeline.stewardship.keep_whole import give_way_together, keep_as_asked
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.stewardship.removal.contents import RedactedContents
from osm_pipeline.stewardship.removal.redaction import empty_versions
from osm_pipeline.stewardship.removal.versions import Redacted, look_up, mend_correction, take_out_of_use
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

_COLUMNS = ", ".join(Removal.__struct_fields__)
# Store format 2 recorded a removal only in these ways.
_OF_FORMAT_2 = r"""
    SELECT 'version', found.element, unnest(string_split(found.versions, ', '))::INTEGER, ''
    FROM (SELECT regexp_extract(note, 'Redacts version (\d+(?:, \d+)*) of ((?:node|way|relation)/\d+)$',
                                ['versions', 'element']) AS found
          FROM change_set WHERE reason = 'redaction')
    WHERE found.element <> ''
    UNION ALL
    SELECT 'name', digest, 0, '' FROM internal.forgotten_mapper
"""


@dataclass(frozen=True)
class Applied:
    held_since: int  # the first change set that had the text
    warnings: list[str]


def applied_in(db: Database) -> dict[Removal, bool]:
    """The removals that the tables have had, and for each whether the file was written anew afterwards."""
    with suppress(duckdb.CatalogException):  # a copy of an older format
        return {
            Removal(*row): done
            for *row, done in db.rows(f"SELECT {_COLUMNS}, is_purged FROM internal.removal")
        }
    return {}


def recorded_in(db: Database) -> set[Removal]:
    """Also those that an earlier release made, less thoroughly."""
    with suppress(duckdb.CatalogException):
        return {*applied_in(db), *(Removal(*row) for row in db.rows(_OF_FORMAT_2))}
    return set()


def with_names_found(store: Store, removals: Collection[Removal]) -> set[Removal]:
    """A mapper who was forgotten by pseudonym alone can be looked for in texts once the name turns up."""
    names = Names(store.home, removals)
    found = [
        each
        for each in mappers_in(store)
        if names.is_forgotten(each) and names.without_mentions(each) == each
    ]
    return {*removals}.union(*map(names.removals_for, found))


class Work:
    """What one store still has to remove."""

    def __init__(self, store: Store, removals: Collection[Removal]) -> None:
        self._store, self._removals = store, removals
        self._new = {*removals} - applied_in(store).keys()
        self._new_versions = versions_in(self._new)
        self._elements = [
            (each, each.contents(store))
            for each in look_up(store, versions_in(removals))
            if each.key in self._new_versions or each.is_in_use
        ]
        self.in_the_table = [
            (each, contents)
            for each, contents in self._elements
            if each.is_in_use or contents.is_repeated_in(each.stored)
        ]

    def __bool__(self) -> bool:
        return bool(self._new or self._elements)

    def apply(self, change: Change) -> Applied:
        store, warnings = self._store, []
        if self.in_the_table:
            overlay = Overlay(change)
            warnings = [_clear(overlay, *each) for each in self.in_the_table]
            give_way_together(overlay)
            keep_as_asked(
                overlay, "reverted", on_purpose=np.array([each.key for each, _ in self.in_the_table])
            )
            rebuild(change)
        store.execute("UPDATE internal.removal SET is_purged = false")
        held_since = self.empty_history()
        watched_changes.forget_names(store, Names(store.home, self._removals))  # format 2 has no such table
        rows = [{**structs.asdict(each), "is_purged": False} for each in self._new]
        store.append("internal.removal", pa.Table.from_pylist(rows))
        return Applied(held_since, warnings)

    def empty_history(self) -> int:
        """Returns the first change set that had the text."""
        store = self._store
        firsts = [
            empty_versions(store, contents, each.upstream, self._new_versions.get(each.key, ()))
            for each, contents in self._elements
        ]
        if firsts:
            product_rows.redact_product_rows(store, min(firsts))
        if (names := Names(store.home, self._removals)).forgotten:
            first = _forget_names(store, names)
            firsts += [first] if not firsts or not names.forgotten.isdisjoint(self._new) else []
        return min(firsts, default=1)


def mark_purged(store: Store) -> None:
    """Once the file has been written anew."""
    store.execute("UPDATE internal.removal SET is_purged = true WHERE NOT is_purged")


def _forget_names(store: Store, names: Names) -> int:
    """Returns the first change set that had one of them."""
    firsts = [owner.forget_names(store, names) for owner in (product_rows, element_edits, causes)]
    for owner in (change_sets, deliver, quarantine):
        owner.forget_names(store, names)
    return min(filter(None, firsts), default=1)


def _clear(overlay: Overlay, element: Redacted, contents: RedactedContents) -> str:
    """Returns a warning."""
    if element.is_in_use:
        take_out_of_use(overlay, element)
        return (
            f"A redacted version of {label(element.key)} was taken out of the table. "
            "`osm-pipeline update` brings the one that replaced it."
        )
    mend_correction(overlay, element, contents)
    return f"The correction of {label(element.key)} has lost what it repeated of the redacted versions."
