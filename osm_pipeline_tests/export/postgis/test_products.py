"""The tables of products: their types, and which of their rows are sent."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from osm_pipeline import Pipeline, PipelineError
from osm_pipeline_tests.clock import clock_off_by
from osm_pipeline_tests.export.postgis.conftest import MARKS, NO_PRODUCTS, advance, sent, shop

pytestmark = MARKS

BY_BRAND = """
[products.by_brand]
sql = "SELECT tags['brand'] AS Brand, area_key, count(*) + {extra} AS shops FROM fact_feature GROUP BY ALL"
[[edges]]
downstream = "by_brand"
rule = "keyed"
keys = ["tag:brand", "area_key"]
"""
ODD_TEXT = 'a\t"b"\\N\n{,}'
VALUES = {
    "1::TINYINT": ("smallint", 1),
    "18446744073709551615::UBIGINT": ("numeric", 2**64 - 1),
    "1.50": ("numeric", Decimal("1.50")),
    "0.1::DOUBLE + 0.2": ("double precision", 0.1 + 0.2),
    "'-inf'::FLOAT": ("real", float("-inf")),
    "true": ("boolean", True),
    "''": ("text", ""),
    "'a'::ENUM('a')": ("text", "a"),
    r"'\x00\x5C'::BLOB": ("bytea", b"\0\\"),
    "DATE '2024-05-01'": ("date", date(2024, 5, 1)),
    "TIMESTAMPTZ '2024-05-01 14:00+02'": ("timestamp with time zone", datetime(2024, 5, 1, 12, tzinfo=UTC)),
    "INTERVAL 36 HOURS": ("interval", timedelta(hours=36)),
    f"['{ODD_TEXT}', NULL, 'NULL', '']": ("text[]", [ODD_TEXT, None, "NULL", ""]),
    "[]::BIGINT[]": ("bigint[]", []),
    "NULL::BIGINT[]": ("bigint[]", None),
    "[1, 2]::INTEGER[2]": ("integer[]", [1, 2]),
    "[[1], [2, 3]]": ("jsonb", [[1], [2, 3]]),
    f"{{'a': '{ODD_TEXT}'}}": ("jsonb", {"a": ODD_TEXT}),
    "NULL::MAP(VARCHAR, VARCHAR)": ("jsonb", None),
    """'{"a": 1}'::JSON""": ("jsonb", {"a": 1}),
}


def define(town, products):
    town.configure(NO_PRODUCTS + products)
    return town.pipeline.refresh()


def test_a_product_is_copied_whole_if_its_refreshes_were_pruned(shops, postgis):
    with clock_off_by(-60):
        define(shops, BY_BRAND.format(extra=0))
        postgis.sync(shops.home, tables="by_brand")
        advance(shops, shop(1, 2, "brand=missed"))
    advance(shops, shop(2, 2, "brand=new"))
    assert shops.rows("SELECT count(*) FROM internal.refreshed_groups") == [(1,)]
    assert postgis.sync(shops.home, tables="by_brand")["by_brand"].copied_because


def test_only_the_refreshed_groups_are_sent(shops, postgis):
    pipeline = Pipeline(shops.home.path)

    def synced():
        return sent(postgis.sync(shops.home, tables="by_brand"))["by_brand"]

    advance(shops, shop(1, 2, "brand=kept"), shop(2, 2, "brand=O%27%Tea"))
    define(shops, BY_BRAND.format(extra=0))
    assert synced() == "the table is new"
    indexes = f"SELECT indexdef FROM pg_indexes WHERE schemaname = '{postgis.schema}'"
    assert any('("Brand", area_key)' in each for (each,) in postgis.sql(indexes))
    advance(shops, shop(2, 3, "brand=unwanted"))
    advance(shops, shop(4))
    assert synced() == (2, 2)
    assert synced() == (0, 0)

    backup = pipeline.backup(shops.folder / "backup").path
    define(shops, BY_BRAND.format(extra=1))
    assert synced() == "the product was rebuilt"
    shops.configure(NO_PRODUCTS + BY_BRAND.format(extra=0))
    pipeline.restore(backup, force=True)  # to the same change set, but before that rebuild
    assert synced() == "the product was rebuilt"

    shops.announce(shop(2, 4))
    pipeline.update(no_refresh=True)
    (warning,) = pipeline.sync(postgis.url, schema=postgis.schema).warnings
    assert "by_brand is still at change set 4" in warning
    assert postgis.sql("SELECT change_set_id, sequence FROM osm_pipeline_sync") == [(4, 3)]
    pipeline.refresh()
    pipeline.redact("node/2", version=3, actor="steward")
    assert b"unwanted" not in shops.home.published_file.read_bytes()
    assert not shops.rows("FROM internal.refreshed_groups WHERE contains(groups, 'unwanted')")
    assert synced() == "the product was rebuilt"


def test_values_keep_their_types_and_what_postgresql_cannot_hold_is_refused(shops, postgis):
    def synced(columns):
        (shops.home.path / "odd.sql").write_text(f"SELECT {columns}")
        assert not define(shops, "products.odd.sql_file = 'odd.sql'").failures
        Pipeline(shops.home.path).sync(postgis.url, schema=postgis.schema, tables="odd")

    shapes = "'POINT (1 2)'::GEOMETRY AS degrees, 'POINT (111319 222684)'::GEOMETRY AS metres"
    synced(", ".join([*(f"{value} AS c{number}" for number, value in enumerate(VALUES)), shapes]))
    found = [postgis.sql(f"SELECT pg_typeof(c{n})::text, c{n} FROM odd")[0] for n in range(len(VALUES))]
    assert found == [*VALUES.values()]
    for columns, words in (
        ("'a' || chr(0) AS text", "remove NUL characters"),
        ("MAP {'a': chr(0)} AS tags", "remove NUL characters"),
        ("1 AS xmin", "reserves that name"),
    ):
        with pytest.raises(PipelineError, match=words):
            synced(columns)
    assert postgis.sql("SELECT ST_SRID(degrees), ST_SRID(metres) FROM odd") == [(4326, 0)]


def test_an_input_is_copied_again_only_when_it_has_changed(shops, postgis):
    shops.configure(NO_PRODUCTS + 'inputs.stars.file = "stars.csv"')
    for version, stars in enumerate((1, 1, 2), start=2):
        (shops.home.path / "stars.csv").write_text(f"stars\n{stars}\n")
        advance(shops, shop(1, version))
        postgis.sync(shops.home, tables="stars")
        assert postgis.sql("SELECT stars FROM stars") == [(stars,)]
