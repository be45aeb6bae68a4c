"""Refreshes the products with history before each diff of a catch-up, so that each row gets its own diff."""

from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.refresh.runner import refresh
from osm_pipeline.store.live import Store

# Most of a planet's diffs have nothing for a region.
_HAS_NEWS = """
    SELECT count(*) FROM change_set
    WHERE change_set_id > (SELECT min(change_set_id) FROM internal.watermark WHERE list_contains(?, product))
      AND (elements_changed > 0 OR reason <> 'replication')
"""


class BetweenDiffs:
    """Call it before each diff that has elements. Empty ones are left out of a row's range anyway."""

    def __init__(self, store: Store, run_id: str | None) -> None:
        self._store, self._run_id, self._is_first = store, run_id, True
        products = store.home.settings.products
        self._names = {name for name, each in products.items() if each.enabled and each.history_key}

    def __call__(self) -> None:
        """One that fails is left for the refresh at the end, which reports it."""
        if self._names and self._is_due():
            results = refresh(self._store, products=self._names, run_id=self._run_id)
            self._names -= {each.product for each in results if each.error}

    def _is_due(self) -> bool:
        if self._is_first:  # a definition may have changed
            self._is_first = False
            return not self._names.isdisjoint(ProductStates(self._store).lagging())
        return bool(self._store.value(_HAS_NEWS, [[*self._names]]))
