"""Applies the list of removals to the tables of one store."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
from msgspec import structs

from osm_pipeline._util.sql_text import quoted
from osm_pipeline.ingest.corrections.keep_whole import keep_as_asked
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.rebuild_features import propagate
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.redacted_versions import (
    Redacted,
    look_up,
    mend_correction,
    take_out_of_use,
    versions_in,
)
from osm_pipeline.lineage.change_sets import Author, ChangeSet, Draft
from osm_pipeline.lineage.forgetting import mappers_in, remove_names
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.lineage.redacted_contents import RedactedContents
from osm_pipeline.lineage.redaction import empty_versions
from osm_pipeline.lineage.removal_list import Removal
from osm_pipeline.model.keys import label
from osm_pipeline.refresh.graph import configured_products
from osm_pipeline.store.database import Database
from osm_pipeline.store.writer import Store

_NO_ERROR = "Its text was removed, since it may have quoted what `redact` or `forget` removed."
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
    change_set: ChangeSet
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

    def apply(self, author: Author) -> Applied:
        """As one change set. The products must be refreshed afterwards."""
        store, warnings = self._store, []
        mapping = mapping_in_force(store) if self.in_the_table else None
        with store.transaction():
            draft = Draft(store)
            if mapping:
                writer = ElementWriter(draft)
                warnings = [_clear(writer, *each) for each in self.in_the_table]
                keys = np.array([each.key for each, _ in self.in_the_table])
                keep_as_asked(writer, mapping, "reverted", on_purpose=keys)
                propagate(writer, mapping)
            store.execute("UPDATE internal.removal SET is_purged = false")
            held_since = self.empty_history()
            rows = [{**structs.asdict(each), "is_purged": False} for each in self._new]
            store.append("internal.removal", pa.Table.from_pylist(rows))
            change_set = draft.close("redaction", author)
        store.save_state()
        return Applied(change_set, held_since, warnings)

    def empty_history(self) -> int:
        """Returns the first change set that had the text."""
        store = self._store
        firsts = [
            empty_versions(store, contents, each.upstream, self._new_versions.get(each.key, ()))
            for each, contents in self._elements
        ]
        if (names := Names(store.home, self._removals)).forgotten:
            first = remove_names(store, names)
            firsts += [first] if not firsts or not names.forgotten.isdisjoint(self._new) else []
        _empty_products(store)
        return min(firsts, default=1)


def _clear(writer: ElementWriter, element: Redacted, contents: RedactedContents) -> str:
    """Returns a warning."""
    if element.is_in_use:
        take_out_of_use(writer, element)
        return (
            f"A redacted version of {label(element.key)} was taken out of the table. "
            "`osm-pipeline update` brings the one that replaced it."
        )
    mend_correction(writer, element, contents)
    return f"The correction of {label(element.key)} has lost what it repeated of the redacted versions."


def _empty_products(store: Store) -> None:
    """They may have copied the text. One that then fails to build is left without rows, not with the old."""
    products = configured_products(store.home)
    for (name,) in store.rows("SELECT product FROM internal.watermark WHERE definition NOT NULL"):
        if store.has_table(name):
            is_built_in = name in products and products[name].built_in
            store.execute(f"{'TRUNCATE' if is_built_in else 'DROP TABLE'} {quoted(name)}")
    store.execute("UPDATE internal.watermark SET change_set_id = 0, definition = NULL, error = NULL")
    store.execute("UPDATE refresh_log SET error = ? WHERE error NOT NULL", [_NO_ERROR])
    store.execute("DELETE FROM internal.refreshed_groups")  # a product's keys may be the values of tags
