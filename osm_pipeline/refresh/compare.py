"""Compares each product with a full rebuild. That catches a wrongly declared rule, and a hand edit."""

from dataclasses import dataclass

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.refresh.backlog import ProductStates
from osm_pipeline.store.writer import Store


@dataclass(frozen=True)
class ProductDifference:
    product: str
    count: int  # tiles or rows
    detail: str


def compare_with_rebuild(store: Store, progress: Progress = silent) -> list[ProductDifference]:
    """An entry for each current product that differs. Changes nothing; call it outside a transaction."""
    states = ProductStates(store)
    differences = []
    for product in states.graph.products:
        if states.is_current(product.name):
            count, detail = product.compare(store, progress)
            if count:
                differences.append(ProductDifference(product.name, count, detail))
    return differences


def lagging_products(store: Store) -> dict[str, str]:
    """The products that `compare_with_rebuild` leaves out, each with the reason."""
    states = ProductStates(store)
    return {
        name: watermark.rebuild or f"it is at change set {watermark.change_set_id} of {states.head}"
        for name, watermark in states.watermarks.items()
        if not states.is_current(name)
    }
