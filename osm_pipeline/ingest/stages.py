"""What the core asks of regions and of stewardship. It knows nothing else of either.

`operations/session.py` gives a writer the real ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints
from osm_pipeline.features.rebuild import Batch, RowClipper
from osm_pipeline.features.row_differences import Differences
from osm_pipeline.lineage.change_sets import Source
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.live import Store

if TYPE_CHECKING:
    from osm_pipeline.ingest.versions import DiffVersions
    from osm_pipeline.ingest.writer import Change


@dataclass(frozen=True)
class Diff:
    """The versions in a change file, and where it belongs."""

    changes: pa.Table
    source: Source
    feed: str | None
    sequence: int | None
    allow_reuse: bool = False
    is_replayed: bool = False  # the store may have some of it already

    @property
    def origin(self) -> str:
        return str(self.source.name)


@dataclass
class Crossings:
    """What a region's edge has done in one change set. Keys ascend. Without a region there are none."""

    first_seen: Ints = field(default_factory=arrays.NO_KEYS.copy)  # old elements that the store did not hold
    entered: Ints = field(default_factory=arrays.NO_KEYS.copy)  # features, as are the next two
    left: Ints = field(default_factory=arrays.NO_KEYS.copy)
    by_a_new_outline: Ints = field(default_factory=arrays.NO_KEYS.copy)  # those of both that no edit caused


class Overlay(Protocol):
    """The corrections and cases, within one change set. The element tables hold what is in force."""

    def keys(self) -> Ints:
        """Of the elements that it covers, ascending."""

    def covered(self) -> pa.Table:
        """Those elements as upstream has them."""

    def upstream_of(self, stored: pa.Table) -> pa.Table:
        """These stored elements as upstream has them."""

    def without_removed(self, changes: pa.Table) -> pa.Table:
        """A diff without the versions that were removed for good."""

    def write(self, versions: DiffVersions) -> tuple[Flags, pa.Table]:
        """Writes the accepted versions around what it holds. Returns which count, and what they replaced."""

    def adopt(self, wanted: pa.Table) -> None:
        """Makes upstream's elements be these, whatever their versions. Keys are ascending and unique."""


class Steward(Protocol):
    """Watches over one change from upstream, through all the attempts at it."""

    def begin(self, change: Change) -> Overlay:
        """Before anything is written. It may refuse."""

    def keep_whole(self) -> None:
        """Between the elements and the rows, so that the overlay breaks no feature."""

    def judge(self, lost_areas: Ints) -> None:
        """Once the rows are written. It may refuse, or raise Redo."""


class Clipper(Protocol):
    """Keeps one change set to the store's region. Without a region, it keeps everything."""

    crossings: Crossings

    def clip(self, diff: Diff, overlay: Overlay) -> pa.Table:
        """The versions to apply."""

    def note_written(self, diff: Diff, versions: DiffVersions) -> None:
        """Once the diff's elements are written."""

    def note_local(self, elements: pa.Table, overlay: Overlay, *, was_here: bool = False) -> None:
        """Before elements that come from no diff are written. What `was_here` before is no arrival."""

    def also_affected(self, edits: pa.Table) -> Ints:
        """The keys to rebuild although no edit reaches them."""

    def rows(self) -> RowClipper:
        """For the elements as they are now."""

    def note_rows(self, batch: Batch, differences: Differences | None = None) -> None:
        """Once a batch is written."""


class Region(Protocol):
    """The part of a store's state that says what it keeps."""

    def clipper(self, change: Change) -> Clipper: ...

    def compact(self, tables: ElementTables, covered: pa.Table) -> None:
        """Compacts the element tables, and drops what neither it nor the `covered` elements need."""


@dataclass(frozen=True)
class Stages:
    region: Callable[[Store], Region]
    steward: Callable[[Diff], Steward]
    covered: Callable[[Store], pa.Table]  # as `Overlay.covered`, outside a change set
