"""A plan, as a frozen value: for each product, how much to refresh and why."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import pyarrow as pa

Scope = Literal["skip", "partial", "full"]


@dataclass(frozen=True)
class Reach:
    """One widening of a set of features, to those of `classes` within `radius_m` of any of them."""

    radius_m: float
    classes: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Around:
    """Changed features, by their old and new sides, widened by each reach in turn."""

    sides: pa.Table
    reaches: tuple[Reach, ...] = ()


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows of a product that match one of these in every column, NULL matching NULL."""

    values: pa.Table


Selection = Around | Groups


@dataclass(frozen=True)
class Step:
    product: str
    scope: Scope
    why: str
    first_change_set_id: int
    change_set_id: int  # the last one covered; below the first if there is nothing to cover
    size: int = 0
    unit: str = "rows"  # tiles, features or groups for a partial; a full one counts what is there now
    redo: bool = False  # some of these change sets were refreshed before
    selections: tuple[Selection, ...] = field(default=(), compare=False, repr=False)

    def to_data(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]  # in dependency order
    warnings: tuple[str, ...] = ()

    def step(self, product: str) -> Step:
        return {step.product: step for step in self.steps}[product]

    def to_data(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        return {"products": [step.to_data() for step in self.steps], "warnings": list(self.warnings)}
