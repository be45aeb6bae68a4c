"""The table `product_audit`, and when a product whose rules rest on someone's word is due for a check."""

import time

from osm_pipeline._util.plurals import counted
from osm_pipeline.products.base import OUTSIDE, Product
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store

# A check costs about what the last one or the last full build did, and either shows that the rows were right.
_IS_DUE = """
    WITH proof AS (
        SELECT refresh_id, seconds FROM refresh_log
        WHERE product = $product AND scope = 'full' AND error IS NULL
        UNION ALL
        SELECT refresh_id, seconds FROM product_audit WHERE product = $product),
    last AS (SELECT coalesce(max(refresh_id), 0) AS id, coalesce(arg_max(seconds, refresh_id), 0) AS cost
             FROM proof)
    SELECT bool_or(product = $product AND error IS NULL) AND sum(seconds) * $share > any_value(cost)
    FROM refresh_log, last WHERE refresh_id > id
"""
_RECORD = """
    INSERT INTO product_audit
    SELECT ?, (SELECT change_set_id FROM replication_state), max(refresh_id), ?, ?, ?, ?, ? FROM refresh_log
"""
_FINDINGS = """
    SELECT product, arg_max(audit.change_set_id, refresh_id), arg_max(differences, refresh_id)
    FROM product_audit AS audit JOIN internal.watermark AS now USING (product)
    WHERE audit.definition = split_part(now.definition, ?, 1)
    GROUP BY product HAVING arg_max(differences, refresh_id) > 0
"""


def is_due(db: Database, product: str, share: float) -> bool:
    return bool(db.value(_IS_DUE, {"product": product, "share": share}))


def record_audit(
    store: Store, product: Product, fingerprint: str, began: float, differences: int, detail: str
) -> None:
    seconds, definition = time.perf_counter() - began, fingerprint.partition(OUTSIDE)[0]
    store.execute(_RECORD, [product.name, store.clock(), seconds, differences, detail or None, definition])


def findings(db: Database) -> dict[str, str]:
    """For each product whose last audit found a difference, unless its definition has changed since."""
    return {
        product: f"An audit at change set {change_set_id} found that {product} differed from its rebuild in "
        f"{counted(differences, 'row')}, so it was rebuilt. Widen its edges, or it will go stale again. "
        "The table product_audit has an example."
        for product, change_set_id, differences in db.rows(_FINDINGS, [OUTSIDE])
    }


def prune_audits(db: Database, first_refresh: int) -> None:
    """The findings stay."""
    db.execute("DELETE FROM product_audit WHERE refresh_id < ? AND differences = 0", [first_refresh])


def redact_audits(db: Database) -> None:
    db.execute("UPDATE product_audit SET detail = NULL")
