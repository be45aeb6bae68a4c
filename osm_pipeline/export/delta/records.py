"""The tables that every region sends besides its features and products."""

from collections.abc import Iterator
from functools import cached_property

from osm_pipeline.export.sync.source import NeedsCopy, Part, Source, SourceTable
from osm_pipeline.lineage.cursor import Cursor


def records_of(source: Source) -> list[SourceTable]:
    changes = (_Changes(source, name) for name in ("change_set", "feature_change", "feature_change_cause"))
    return [*changes, _Problems(source, "feature_problem")]


def last_removal(source: Source) -> str:
    """Only a removal changes old records. Empty if there has been none."""
    return str(source.db.value("SELECT max(applied_at) FROM change_set WHERE reason = 'redaction'") or "")


class _Changes(SourceTable):
    primary_key = "change_set_id"

    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        rows = f"{self.rows} WHERE change_set_id > {cursor.change_set_id}"
        yield Part(self.db.arrow(f"SELECT DISTINCT change_set_id {rows}"), rows)


class SmallTable(SourceTable):
    """It is sent whole whenever its version has changed."""

    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        if version != self.version:
            raise NeedsCopy("it has changed")
        return iter(())


class _Problems(SmallTable):
    @cached_property
    def version(self) -> str:
        return str(self.db.value(f"SELECT sum(md5_number_lower(own::VARCHAR)) {self.rows} AS own"))
