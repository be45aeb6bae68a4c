"""What a sync did. It is apart from the rest, so that importing it needs no extra."""

from dataclasses import dataclass

from osm_pipeline._util.plurals import counted


@dataclass(frozen=True)
class SyncedTable:
    name: str
    rows: int  # that it has now
    deleted: int  # a changed row is deleted and inserted
    inserted: int
    copied_because: str | None  # None if only changes were sent

    def describe(self) -> str:
        if self.copied_because:
            return f"copied {counted(self.rows, 'row')}, because {self.copied_because}"
        if self.deleted or self.inserted:
            return f"deleted {counted(self.deleted, 'row')} and inserted {self.inserted:,}"
        return "no change"


@dataclass(frozen=True)
class SyncResult:
    database: str  # its host, port and name without the login, or the location of the Delta tables
    schema: str  # or the region's name there
    change_set_id: int
    sequence: int | None
    tables: list[SyncedTable]
    warnings: list[str]  # about tables that are no longer kept, and products that lag
