"""Products that are Python functions, and those whose SQL is in a file."""

import json
import shutil

import dagster as dg
import pytest

from osm_pipeline import Pipeline, Reader, build_definitions
from osm_pipeline.errors import BadInput
from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.products.outputs import NO_TILES, checked, differences, refreshed
from osm_pipeline_tests.test_manual import ROOT, blocks

pytestmark = pytest.mark.slow

SHOPS = "n1 v1 Tshop=tea,name=Leaf x1 y2", "n2 v1 Tshop=tea,name=Pot x3 y4"
BY_FEATURE = '[{"rule": "keyed", "keys": ["feature_key"], "classes": ["shop"]}]'
NAMES = 'return connection.sql("SELECT feature_key, name FROM all_shop").df()'


def declare(town, body, edges=BY_FEATURE, version=1):
    town.configure(NO_TILES + '[products.mine]\npython = "mine.py:rows"')
    (town.home.path / "mine.py").write_text(
        "from osm_pipeline import product\n"
        f"@product(edges={edges}, version={version})\n"
        f'def rows(scope, connection):\n    """My own rows."""\n    {body}\n'
    )


@pytest.fixture
def shops(town):
    town.load(*SHOPS)
    return town


def test_it_gets_its_scope_and_only_those_rows_are_replaced(shops):
    declare(shops, NAMES + '.assign(asked=str(scope and scope["feature_key"].to_pylist()))')
    assert refreshed(shops)["mine"].scope == "full"
    shops.apply("n1 v2 Tshop=tea,name=Bud x1 y2")
    (step,) = (
        each for each in Pipeline(shops.home.path).impact(sequence=1).plan.steps if each.product == "mine"
    )
    assert (step.scope, step.size, refreshed(shops)["mine"].scope) == ("partial", 1, "partial")
    assert shops.rows("FROM mine ORDER BY 1") == [(11, "Bud", "[11]"), (21, "Pot", "None")]
    assert differences(shops)["mine"].count == 1
    shops.apply("n1 v3 dD", "n2 v2 dD")
    assert (checked(shops)["mine"].scope, shops.rows("FROM mine")) == ("partial", [])


def test_an_edit_rebuilds_it_even_while_the_feed_is_quiet(shops):
    declare(shops, NAMES)
    run(shops.home, "update")
    declare(shops, NAMES + '.assign(name="x")')
    run(shops.home, "update")
    assert shops.rows("SELECT DISTINCT name FROM mine") == [("x",)]
    helper = shops.home.path / "my_helper.py"
    declare(shops, f"from my_helper import NAME\n    {NAMES}.assign(name=NAME)")
    mine = shops.home.path / "mine.py"
    mine.write_text("import my_helper\n" + mine.read_text())
    for name in ("y", "z"):
        helper.write_text(f"NAME = {name!r}")
        assert "mine" in run(shops.home, "status", "--check", code=1).stderr
        run(shops.home, "update")
        assert shops.rows("SELECT DISTINCT name FROM mine") == [(name,)]


@pytest.mark.parametrize("line", ["import words", "from . import words", "from phrases import words"])
def test_each_home_in_a_process_imports_its_own_modules(shops, tmp_path, line):
    declare(shops, f"{line}\n    {NAMES}.assign(name=words.NAME)")
    mine = shops.home.path / "mine.py"
    mine.write_text(f"{line}\n{mine.read_text()}")
    homes = {"first": shops.home.path, "second": shutil.copytree(shops.home.path, tmp_path / "second")}
    for name in (*homes, "first", "first, edited"):
        home = homes[name.partition(",")[0]]
        words = home / ("phrases/words.py" if "phrases" in line else "words.py")
        words.parent.mkdir(exist_ok=True)
        if not words.exists() or "edited" in name:
            words.write_text(f"NAME = {name!r}")
        Pipeline(home).refresh(full=True)
        with Reader(home) as reader:
            assert {*reader.sql("SELECT name FROM mine").name} == {name}


def test_its_edges_are_widened_by_what_it_reads(shops):
    edges = '[{"rule": "keyed", "keys": ["feature_key"], "classes": ["shop"], "columns": []}]'
    query = "SELECT feature_key, name, (SELECT count(*) FROM way_node) AS nodes, "
    query += "ST_AsWKB(geom) AS geom FROM all_shop"
    declare(shops, f'return connection.execute("{query}").to_arrow_table()', edges)
    first, second = shops.pipeline.refresh().warnings
    assert "it reads the column" in first and "way_node" in second
    shops.apply("n1 v2 Tshop=tea,name=Bud x1 y2")
    assert checked(shops)["mine"].scope == "partial"
    shops.apply("w1 v1 Nn1,n2")
    assert checked(shops)["mine"].scope == "full"
    assert shops.rows("SELECT name, nodes, ST_AsText(geom) FROM mine ORDER BY 1")[0] == (
        "Bud",
        2,
        "POINT (1 2)",
    )


def test_an_audit_mends_what_a_wrong_rule_has_left_stale(shops):
    declare(shops, NAMES + ".assign(place=lambda rows: rows.name.rank())")
    with shops.home.settings_file.open("a") as file:
        file.write("\n[refresh]\naudit_share = 100")
    shops.pipeline.refresh()
    shops.announce("n1 v2 Tshop=tea,name=Urn x1 y2")
    (warning,) = shops.pipeline.update().warnings
    assert "An audit at change set 2 found that mine differed" in warning
    assert shops.rows("SELECT name, place FROM mine ORDER BY 1") == [("Pot", 1), ("Urn", 2)]
    assert shops.rows("SELECT product, differences FROM product_audit") == [("mine", 1)]
    assert warning in run(shops.home, "status", "--check", code=1).stderr
    declare(shops, NAMES + ".assign(place=lambda rows: rows.name.rank())", '[{"rule": "global"}]')
    assert shops.pipeline.update().warnings == []


@pytest.mark.parametrize(
    "body",
    [
        'return connection.sql("SELECT feature_key, ST_Centroid(geom) place FROM all_shop").to_arrow_table()',
        'return connection.sql("SELECT feature_key, geom AS place FROM all_shop")',
        'import geopandas; rows = connection.sql("SELECT feature_key, west, south FROM all_shop").df(); '
        "shapes = geopandas.points_from_xy(rows.west, rows.south, crs=4326); "
        'return geopandas.GeoDataFrame({"place": shapes}, rows.feature_key, geometry="place").to_crs(3857)',
    ],
    ids=["arrow", "relation", "geodataframe"],
)
def test_shapes_become_a_geometry_column_in_degrees(shops, body):
    declare(shops, body)
    checked(shops)
    shops.apply("n1 v2 Tshop=tea x5 y6")
    assert checked(shops)["mine"].scope == "partial"
    run(shops.home, "refresh")
    query = "SELECT round(ST_X(place), 9) AS x FROM mine ORDER BY feature_key"
    assert json.loads(run(shops.home, "sql", "--json", query).stdout) == [{"x": 5}, {"x": 3}]


def test_rows_that_went_through_pandas_keep_their_types_and_may_be_none(shops):
    rows = (
        'rows = connection.cursor().sql("SELECT feature_key, geom, tags FROM all_shop").df(); print("Hello")'
    )
    declare(shops, f"{rows}; return rows if len(rows) else type(rows)()")
    checked(shops)
    assert [row[1] for row in shops.rows("DESCRIBE mine")] == ["BIGINT", "GEOMETRY", "MAP(VARCHAR, VARCHAR)"]
    assert json.loads(run(shops.home, "reconcile", "--deep", "--json").stdout)
    shops.apply("n1 v2 dD", "n2 v2 dD")
    assert (refreshed(shops)["mine"].scope, shops.rows("FROM mine")) == ("partial", [])


def test_a_partial_result_of_other_types_is_not_squeezed_into_the_table(shops):
    declare(shops, NAMES + ".assign(size=lambda rows: [1.5 if name == 'Bud' else 1 for name in rows.name])")
    checked(shops)
    shops.apply("n1 v2 Tshop=tea,name=Bud x1 y2")
    assert "other columns or types" in checked(shops)["mine"].why
    assert shops.rows("SELECT size FROM mine ORDER BY feature_key") == [(1.5,), (1,)]


@pytest.mark.parametrize(
    "broken, said",
    [
        ({"body": "1 / 0"}, "mine.py:rows failed at line 5: ZeroDivisionError"),
        ({"body": "raise SystemExit(4)"}, "SystemExit"),
        ({"body": "return [1]"}, "not an Arrow table or a DataFrame"),
        ({"body": 'connection.execute("DELETE FROM fact_feature")'}, "read-only"),
        ({"body": 'connection.commit().cursor().execute("DELETE FROM fact_feature")'}, "read-only"),
        ({"body": 'connection.sql("COMMIT; DELETE FROM fact_feature")'}, "read-only"),
        ({"body": 'connection.execute("FROM range(1)").execute("SET threads = 1")'}, "read-only"),
        ({"body": "return ("}, "SyntaxError"),
        ({"body": NAMES, "edges": '[{"rule": "halo"}]'}, "radius_m"),
        ({"body": NAMES, "edges": '[{"rules": "local"}]'}, "Did you mean `rule`"),
        ({"body": NAMES + '[["name"]]'}, "needs a column feature_key"),
    ],
)
def test_a_failure_stops_nothing_else_and_loses_nothing(shops, broken, said):
    declare(shops, NAMES)
    checked(shops)
    declare(shops, **broken)
    shops.apply("n1 v2 Tshop=tea,name=Bud x1 y2")
    results = refreshed(shops)
    assert said in results.pop("mine").error and not any(each.error for each in results.values())
    assert shops.rows("SELECT name FROM mine ORDER BY 1") == [("Leaf",), ("Pot",)]
    assert "mine" in run(shops.home, "status").stdout
    declare(shops, NAMES)
    assert (checked(shops)["mine"].scope, shops.features()) == ("partial", ["node/1", "node/2"])


def test_the_real_command_can_use_pandas_although_it_starts_without(shops):
    declare(shops, "import pyarrow; return pyarrow.table(" + NAMES.removeprefix("return ") + ").to_pandas()")
    shops.announce("n1 v2 Tshop=tea,name=Bud x1 y2")
    with start(shops.home, "update") as process:
        assert process.wait() == 0, process.stdout.read()
    assert shops.rows("SELECT min(name) FROM mine") == [("Bud",)]


def test_it_is_a_dagster_asset(shops):
    declare(shops, NAMES)
    asset = build_definitions(shops.home.path).resolve_asset_graph().get(dg.AssetKey("mine"))
    assert asset.parent_keys == {dg.AssetKey("fact_feature")} and asset.description.startswith("My own rows")


def test_the_manuals_partial_example(town):
    town.load("n1 v1 Tbuilding=yes x1 y2", "n2 v1 Tbuilding=yes x3 y4")
    code = [text for language, text in blocks(ROOT / "docs" / "python-products.md") if language == "python"][
        1
    ]
    (town.home.path / "labels.py").write_text(code)
    town.configure(NO_TILES + '[products.labels]\npython = "labels.py:label_points"')
    checked(town)
    town.apply("n1 v2 Tbuilding=yes x5 y6")
    assert checked(town)["labels"].scope == "partial"
    assert town.rows("SELECT ST_AsText(geom) FROM labels ORDER BY 1") == [("POINT (3 4)",), ("POINT (5 6)",)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sql_in_a_file_is_followed_and_backed_up(shops, encoding, tmp_path):
    shops.configure(NO_TILES + '[products.mine]\nsql_file = "queries/mine.sql"')
    assert "Cannot read" in refreshed(shops)["mine"].error
    (file := shops.home.path / "queries" / "mine.sql").parent.mkdir()
    for word in ("thé", "café"):
        file.write_text(f"-- Mine\r\nSELECT '{word}' AS word;\r\n-- The end", encoding, newline="")
        run(shops.home, "update")
        assert shops.rows("FROM mine") == [(word,)]
    run(shops.home, "sql", f"COPY (SELECT 1) TO '{file}' (FORMAT csv)", code=3)
    run(shops.home, "backup", tmp_path / "backup")
    assert Pipeline(tmp_path / "other").restore(tmp_path / "backup").failures == []


@pytest.mark.parametrize(
    "lines, said",
    [
        ('description = "Nothing"', "exactly one of"),
        ('sql = "SELECT 1"\npython = "a.py:b"', "exactly one of"),
        ('sql = "mine.sql"', "`sql_file` names a file"),
        ('python = "mine.py"', "FILE.py:FUNCTION"),
    ],
)
def test_a_product_has_one_definition(town, lines, said):
    town.configure(f"[products.mine]\n{lines}")
    with pytest.raises(BadInput, match=said):
        assert town.home.settings


def test_its_readers_follow_when_its_types_change(shops):
    declare(shops, NAMES + '.assign(size=lambda rows: [2.5 if each == "Bud" else 1 for each in rows.name])')
    with shops.home.settings_file.open("a") as file:
        file.write('\n[products.copy]\nsql = "SELECT feature_key, size FROM mine"')
    checked(shops)
    shops.apply("n1 v2 Tshop=tea,name=Bud x1 y2")
    checked(shops)
    assert shops.rows("FROM copy ORDER BY 1") == [(11, 2.5), (21, 1)]


@pytest.mark.parametrize("read", ['execute("FROM read_csv(?)", [{}])', "read_csv([{}])"])
def test_it_is_rebuilt_when_a_file_that_it_reads_changes(shops, read):
    declare(shops, f"return connection.{read.format(repr(str(file := shops.folder / 'a.csv')))}.df()", "[]")
    for text in ("old", "new"):
        file.write_text(f"note,n\n{text},1\n")
        shops.pipeline.update()
        assert shops.rows("SELECT note FROM mine") == [(text,)]
