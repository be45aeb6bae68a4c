"""What became of one product in a refresh."""

from dataclasses import dataclass

from osm_pipeline.products.scope import Scope

UP_TO_DATE = "it is up to date"


@dataclass(frozen=True)
class Refreshed:
    product: str
    change_set_id: int  # the product's watermark afterwards
    scope: Scope
    why: str
    size: int
    unit: str  # tiles, rows, features or groups
    seconds: float
    error: str | None = None  # cause and remedy; the product is as it was before
    warning: str | None = None  # what it left out, or made too large
