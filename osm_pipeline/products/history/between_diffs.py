"""Refreshes the products with history before each diff of a catch-up, so that each row gets its own diff."""

from osm_pipeline.products.refresh.runner import refresh
from osm_pipeline.store.live import Store

# Diffs that changed nothing are left out of a row's range, so they need no refresh.
_LAGGING = """
    SELECT name FROM (SELECT unnest($names::VARCHAR[]) AS name) LEFT JOIN internal.watermark ON product = name
    WHERE definition IS NULL OR EXISTS (
        FROM change_set WHERE change_set.change_set_id > watermark.change_set_id
                          AND (elements_changed > 0 OR reason <> 'replication'))
"""


class BetweenDiffs:
    def __init__(self, store: Store, run_id: str | None) -> None:
        self._store, self._run_id = store, run_id
        products = store.home.settings.products
        self._names = {name for name, each in products.items() if each.enabled and each.history_key}

    def __call__(self) -> None:
        """One that fails is left for the refresh at the end, which reports it."""
        if self._names and self._store.rows(_LAGGING, {"names": [*self._names]}):
            results = refresh(self._store, products=self._names, run_id=self._run_id)
            self._names -= {each.product for each in results if each.error}
