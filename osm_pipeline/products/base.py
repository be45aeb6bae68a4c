"""The protocol that every kind of product follows. The planner and the runner know nothing else of one.

`status` lists the products, and must start fast. So a kind's file imports DuckDB, NumPy and Shapely only
inside the methods that do the work.
"""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline._util.progress import Progress
    from osm_pipeline.config.home import Home
    from osm_pipeline.config.products import EdgeSettings
    from osm_pipeline.errors import BadInput
    from osm_pipeline.model.edges import Edge, Reading
    from osm_pipeline.products.scope import Budget, Step
    from osm_pipeline.store.live import Store


NEVER_BUILT, REDEFINED = "it has not been built yet", "its definition changed"
OUTSIDE = "+"  # in a fingerprint, it comes before the hash of what can change without a change set
STALE = "stale"  # stands in for a fingerprint once an upstream product was rebuilt on request


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str


@dataclass(frozen=True)
class Watermark:
    """How far a product has got."""

    change_set_id: int = 0
    size: int = 0  # if that is known without counting
    rebuild: str | None = None  # why it must be built in full, whatever changed


class Record(NamedTuple):
    """What the store says of a product."""

    change_set_id: int = 0
    built_as: str | None = None  # its fingerprint then
    has_table: bool = False


class History(NamedTuple):
    """How the comings and goings of a product's rows are recorded."""

    key: tuple[str, ...]
    is_check: bool
    is_inside_only: bool
    keep_open: tuple[str, str] | None = None  # for the fingerprint: its function's name and source hash


@dataclass(frozen=True)
class Built:
    step: Step  # as it was carried out, with its true size
    warning: str | None = None
    tile_runs: pa.Table | None = None  # the tiles that it covered, for `refresh_log`


@dataclass(frozen=True)
class Product(ABC):
    name: str
    description: str
    edges: tuple[Edge, ...] = ()  # those that lead into it
    columns: tuple[Column, ...] = ()  # empty where only building it would tell
    enabled: bool = True
    built_in: bool = True
    declared_edges: tuple[EdgeSettings, ...] = ()  # in the user's code, and not checked yet
    readings: tuple[Reading, ...] = ()  # of a query that is understood
    tables: frozenset[str] = frozenset()  # those that its query names
    sources: tuple[
        tuple[str, str], ...
    ] = ()  # the files that define it, with their stamps when they were read
    fault: BadInput | None = None  # why its definition cannot be used; that fails this product alone
    history: History | None = None

    unit: ClassVar[str] = "rows"  # what its size counts
    storage: ClassVar[str] = "duckdb"
    is_table: ClassVar[bool] = True  # whether it is in the store, where other products can read it
    logged_key: ClassVar[str | None] = None  # its key, if only a refresh can tell which groups it replaces
    classes_setting: ClassVar[str | None] = None  # the setting that names its classes, if no edge does

    @classmethod
    @abstractmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        """The products of this kind in the settings, whether switched on or off."""

    @abstractmethod
    def recipe(self) -> tuple[object, ...]:
        """Whatever in the settings decides its content, as plain data."""

    def fingerprint(self, store: Store, definition: str) -> str:
        """Adds whatever in the store decides its content to the hash of its recipe and edges."""
        return definition

    @abstractmethod
    def watermark(self, store: Store, fingerprint: str, record: Record) -> Watermark:
        """What is there now, and whether it was built with this fingerprint."""

    @abstractmethod
    def resolve(self, store: Store, step: Step, budget: Budget) -> Step:
        """Works out what a partial step covers. That may turn it into a skip or a full build."""

    def prepare(self, store: Store) -> None:
        """Readies the connection for `build`, `refresh` or `compare`. It runs outside a transaction."""
        if self.fault:
            raise self.fault

    def size_of(self, store: Store, step: Step) -> int:
        """The exact size of a resolved step, for a product that only estimated it or did not count."""
        return step.size

    @abstractmethod
    def build(
        self, store: Store, step: Step, fingerprint: str, progress: Progress
    ) -> AbstractContextManager[Built]:
        """Builds it in full. The `with` block runs in the transaction that is to record the result."""

    @abstractmethod
    def refresh(
        self, store: Store, step: Step, fingerprint: str, progress: Progress
    ) -> AbstractContextManager[Built]:
        """Like `build`, for the scope of a resolved step. The scope of a skip is empty."""

    @abstractmethod
    def compare(self, store: Store, progress: Progress) -> tuple[int, str]:
        """How many units differ from a full build's, and how. It changes nothing."""

    def is_missing(self, home: Home) -> bool:
        """Whether a file of its own is gone. A sensor asks this, so it must not open the store."""
        return False

    @property
    def is_audited(self) -> bool:
        """Whether its rules rest on someone's word."""
        return any(edge.trust for edge in self.edges)

    def queries_run(self) -> list[str]:
        """For a product whose reads show only as it runs: the SQL that it has run since the last call."""
        return []

    def edge_fault(self, edge: Edge) -> str | None:
        """Why it cannot take this edge."""
        return None

    def _was_built(self, store: Store) -> bool:
        return bool(store.value("SELECT definition FROM internal.watermark WHERE product = ?", [self.name]))


def setting_of(home: Home, product: Product) -> str:
    """The key that defines a product, for messages."""
    if product.name in home.settings.tilesets:
        return f"tilesets.{product.name}"
    own = home.settings.products.get(product.name)
    return f"products.{product.name}.{own.defined_by}" if own else product.name


def hash_of(*parts: object) -> str:
    """Takes plain data only, so that renaming something in the code rebuilds nobody's products."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
