"""What the operations return, and the events that they report on the way."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from osm_pipeline.lineage.change_sets import ChangeSet
    from osm_pipeline.lineage.checks import Discrepancy
    from osm_pipeline.lineage.listings import ChangedFeature
    from osm_pipeline.products.refresh.refreshed import Refreshed
    from osm_pipeline.stewardship.revert import Conflict


@dataclass(frozen=True)
class Finished:
    """The refresh that follows a write."""

    refreshed: list[Refreshed] = field(default_factory=list)  # in dependency order
    warnings: list[str] = field(default_factory=list)  # such as about edges without a rule

    @property
    def failures(self) -> list[Refreshed]:
        """The products that failed. Each stays as it was, and the next refresh tries it again."""
        return [each for each in self.refreshed if each.error]


@dataclass(frozen=True, kw_only=True)
class WriteResult(Finished):
    change_sets: list[ChangeSet]  # those that the call committed, as rows of the table `change_set`
    change_set_id: int  # the store's newest afterwards
    sequence: int | None
    feed: str | None


@dataclass(frozen=True, kw_only=True)
class UpdateResult(WriteResult):
    head: int  # the feed's newest sequence


@dataclass(frozen=True, kw_only=True)
class RevertResult(WriteResult):
    dry_run: bool
    elements: int  # how many it put back, or would
    features: list[ChangedFeature]  # what that does to the table, deletions first
    conflicts: list[Conflict]


@dataclass(frozen=True, kw_only=True)
class ChangesetsResult(WriteResult):
    touching: int  # the OSM changesets that have edits in the store
    described: int  # those of them that are in `osm_changeset`


@dataclass(frozen=True, kw_only=True)
class RemovalResult(WriteResult):
    backups: list[Path | str]  # the folders and URLs of those that may still hold what was removed


@dataclass(frozen=True)
class Notice:
    """A warning that belongs to no refresh."""

    text: str


@dataclass(frozen=True)
class ReconcileResult:
    """`details` is what was found; after a repair, `remaining` is what a second look still finds."""

    mode: str
    change_set_id: int
    sequence: int | None
    features: int
    details: list[Discrepancy]
    remaining: list[Discrepancy]
    acknowledged: list[Discrepancy]
    corrections: list[str]  # standing, and therefore no faults
    unchecked_products: list[str]  # behind the table, so not comparable with a rebuild
    repaired_by: list[int]
    seconds: float
    rollback: str | None  # how the store went back since the last reconciliation, if it did
    failures: list[Refreshed] = field(default_factory=list)  # products whose refresh failed afterwards

    @property
    def discrepancies(self) -> int:
        return len(self.details)

    @property
    def kinds(self) -> dict[str, int]:
        return dict(Counter(each.kind for each in self.details))

    @property
    def passed(self) -> bool:
        return not self.remaining


@dataclass(frozen=True)
class BackupResult:
    path: Path | str  # a URL is text
    sequence: int | None
    change_set_id: int


@dataclass(frozen=True)
class Restored:
    sequence: int | None
    change_set_id: int
    replaced: Path | None  # the folder that now holds the former store


@dataclass(frozen=True)
class Upgraded:
    """The pipeline has reclassified by itself. The change set's note says why."""

    change_set: ChangeSet
