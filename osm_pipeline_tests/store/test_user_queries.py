"""What users' queries may and may not write, and what they give for repeated column names."""

import csv
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import duckdb
import pytest

from osm_pipeline import Reader
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import DEFAULT_MAPPING
from osm_pipeline.store.live import open_store
from osm_pipeline.store.user_queries import check_product_query
from osm_pipeline_tests.command import run
from osm_pipeline_tests.town import Town

ROWS = "(SELECT 1 AS a, 2 AS b)"
OWN = "one of the pipeline's own files"


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    town = Town(tmp_path_factory.mktemp("queries"))
    folder, home = town.folder, town.home
    (folder / "maps").mkdir()
    (folder / "maps/tmp_classes.toml").write_bytes(DEFAULT_MAPPING.read_bytes())
    town.configure('mapping = "../maps/tmp_classes.toml"\n[feed]\ncookie_file = "cookies.txt"\n')
    town.load("n1 v1 Tshop=books,name=A x1 y1", "n2 v1 Tshop=books,name=B x2 y1")
    run(town.home, "refresh")
    for name in ("links", "holder", "script", "home/backups"):
        (folder / name).mkdir()
    (home.path / "backups/old").write_text("A backup.")
    (folder / "links/data_0.csv").symlink_to(home.store_file)
    (folder / "holder/shortcut").symlink_to(home.path)
    (folder / "links/dangling").symlink_to(home.hold_file)
    (folder / "deep").symlink_to(home.published_file.parent)
    (folder / "links/hard").hardlink_to(home.store_file)
    (folder / "links/backup").hardlink_to(home.path / "backups/old")
    (folder / "script/schema.sql").write_text(f"COPY {ROWS} TO 'home/osm.duckdb';")
    (folder / "script/load.sql").touch()
    return town


@pytest.fixture
def home(town, monkeypatch):
    """The shared home, seen from its parent. The test fails if any of the pipeline's files has changed."""
    monkeypatch.chdir(town.folder)
    monkeypatch.setenv("HOME", str(town.folder))

    def files():
        paths = [*town.home.path.rglob("*"), *(town.folder / "maps").iterdir()]
        return {path: path.is_file() and path.read_bytes() for path in paths if "mine" not in path.name}

    before = files()
    yield town.home
    assert files() == before


def test_no_own_file_can_be_written_by_a_query_or_an_export(home):
    names = """
        osm.duckdb osm.duckdb.wal published/osm.duckdb published/osm.duckdb.wal
        tiles.mbtiles tiles.mbtiles-wal state.json hold.json osm_pipeline.toml ../maps/tmp_classes.toml
        credentials.json pseudonym.key cookies.txt alerts.json backups/new locks/writer.lock scratch
        cache/new dagster
    """
    with Reader(home.path) as reader:
        for name in names.split():
            with pytest.raises(BadInput, match=f"home/{name}, which is {OWN}"):
                reader.sql(f"COPY {ROWS} TO 'home/{name}'")
    for name in ("osm.duckdb.wal", "../links/hard"):
        assert "own files" in run(home, "export", "expiry", f"home/{name}", code=2).stderr


def test_every_path_that_a_home_names_is_its_own(home):
    paths = [getattr(home, name) for name, value in vars(Home).items() if isinstance(value, property)]
    assert [path for path in paths if isinstance(path, Path) and not home.owns(path)] == []


@pytest.mark.parametrize(
    "query",
    [
        "ATTACH 'home/osm.duckdb' AS live (READ_WRITE); DELETE FROM live.fact_feature",
        "ATTACH 'home/osm.duckdb' AS live (READ_ONLY false); DELETE FROM live.fact_feature",
        "ATTACH 'DuckDB:~/home/osm.duckdb' AS live; DELETE FROM live.fact_feature",
        "ATTACH 'nowhere/../links/hard' AS live; DELETE FROM live.fact_feature",
        "ATTACH 'home/' || 'hold.json' AS new; COPY FROM DATABASE osm TO new",
        "USE memory; DETACH osm; ATTACH 'home/published/osm.duckdb'; DELETE FROM osm.fact_feature",
        f"COPY {ROWS} TO 'deep/../osm.duckdb'",
        f"COPY {ROWS} TO '~/home/osm.duckdb'",
        f"COPY {ROWS} TO 'file://FOLDER/home/osm.duckdb'",
        f"COPY {ROWS} TO 'file://localhostFOLDER/home/osm.duckdb'",
        f"COPY {ROWS} TO 'links/data_0.csv' (USE_TMP_FILE false)",
        f'COPY {ROWS} TO "links/dangling"',
        f"COPY {ROWS} TO 'links/backup' (USE_TMP_FILE false)",
        f"COPY {ROWS} TO 'maps/classes.toml' (USE_TMP_FILE)",
        f"/* é */ copy\N{NO-BREAK SPACE}{ROWS}to/* TO 'x' */$$home/osm.duckdb$$ WITH CSV HEADER; -- done",
        f"SET VARIABLE place = 'home'; COPY {ROWS} TO (getvariable('place') || '/osm.duckdb')",
        f"CREATE TEMP TABLE \"from\" AS {ROWS}; COPY temp.from TO 'home/osm.duckdb'",
        f"COPY {ROWS} TO ('home/osm.duckdb' || chr(0) || '.csv')",
        f"PREPARE save AS COPY {ROWS} TO $file; EXECUTE save(file := 'home/osm.duckdb')",
        f"COPY (PIVOT {ROWS} ON a) TO 'home/osm.duckdb'",
        f"COPY {ROWS} TO '.' (PARTITION_BY a, OVERWRITE)",
        f"COPY {ROWS} TO '.' (PARTITION_BY a, PARTITION_PATH ('home/cache'), OVERWRITE_OR_IGNORE)",
        f"COPY {ROWS} TO 'home' (PER_THREAD_OUTPUT, OVERWRITE)",
        f"COPY {ROWS} TO 'holder' (PER_THREAD_OUTPUT, OVERWRITE)",
        f"COPY {ROWS} TO 'links' (PER_THREAD_OUTPUT, OVERWRITE_OR_IGNORE)",
        "EXPORT DATABASE 'home/hold.json'",
        "EXPORT DATABASE osm TO 'home' (FORMAT json)",
        f"EXPLAIN ANALYZE COPY {ROWS} TO 'home/osm.duckdb'",
        f"PREPARE save AS COPY {ROWS} TO 'home/osm.duckdb'; EXECUTE save",
        f"PREPARE save AS COPY {ROWS} TO $1; EXPLAIN ANALYZE EXECUTE SAVE('home/osm.duckdb')",
        f"PREPARE save AS COPY {ROWS} TO '.' (PARTITION_BY a, OVERWRITE); EXECUTE save",
        f"WITH saved AS (COPY {ROWS} TO 'home/osm.duckdb') SELECT 1",
        f"CREATE TEMP TABLE t AS WITH saved AS (COPY {ROWS} TO 'home/osm.duckdb') SELECT 1",
        f"COPY (WITH saved AS (COPY {ROWS} TO 'home/osm.duckdb') SELECT 1) TO 'mine.csv'",
        "SET temp_directory = 'home/scratch'",
        "SET log_query_path = 'home/osm.duckdb'; SELECT 1",
        "PRAGMA enable_profiling; PRAGMA profiling_output = 'home/state.json'; SELECT 1",
    ],
)
def test_a_query_that_names_an_own_file_is_refused(home, query):
    assert OWN in run(home, "sql", query.replace("FOLDER", str(Path.cwd())), code=3).stderr


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("CALL enable_logging(storage = 'file', storage_path = 'home/locks'); SELECT 1", "is locked"),
        ("FROM query('FROM enable_logging(storage_path = ''home/cache'')')", "is locked"),
        (
            "CREATE TEMP MACRO m() AS TABLE FROM enable_profiling(format = 'json', "
            "save_location = 'home/state.json'); FROM m(); SELECT 1",
            "is locked",
        ),
        (f"SET home_directory = 'home'; COPY {ROWS} TO '~/osm.duckdb'", "is locked"),
        ("SET profile_output = 'mine.json'", "is locked"),
        ("SET lock_configuration = false", "is locked"),
        ("EXPLAIN ANALYZE SET log_query_path = 'home/osm.duckdb'; SELECT 1", "could not be checked"),
        (f"COPY {ROWS} TO 'mine' (PER_THREAD_OUTPUT, FILENAME_PATTERN '../home/locks/x')", "unseen"),
        (f"COPY {ROWS} TO 'mine' (PARTITION_BY a, FILE_EXTENSION 'x/../../../home/osm.duckdb')", "unseen"),
        ("IMPORT DATABASE 'script'", "unseen"),
        ("PRAGMA import_database('script')", "unseen"),
        ("FROM system.main.json_execute_serialized_sql(json_serialize_sql('SELECT 1'))", "unseen"),
        ("FROM query('FROM json_execute' || '_serialized_sql(json_serialize_sql(''SELECT 1''))')", "here"),
        ("CONNECT memory", "unseen"),
    ],
)
def test_a_query_that_could_write_unseen_is_refused(home, query, message):
    assert message in run(home, "sql", query, code=3).stderr


def test_a_reader_checks_parameters_and_what_earlier_calls_left(home):
    with Reader(home.path) as reader:
        reader.sql("SET VARIABLE place = 'mine.csv'")
        reader.sql(f"PREPARE save AS COPY {ROWS} TO (getvariable('place'))")
        reader.sql("EXECUTE save")
        reader.sql("SET VARIABLE place = ?", ["home/osm.duckdb"])
        for query, parameters in [
            ("EXECUTE save", None),
            ("COPY (SELECT ?||'?') TO ?", ["mine.csv", "home/osm.duckdb"]),
            ("COPY (SELECT $2) TO ($1[2])", [["mine.csv", "home/osm.duckdb"], "mine.csv"]),
            ("SELECT 1; COPY (SELECT 1) TO ($Folder||'/osm.duckdb')", {"folder": "home"}),
            ("COPY (SELECT 1) TO ?", ["home/osm.duckdb\0.csv"]),
            ("ATTACH ? AS live", ["home/osm.duckdb"]),
            ("SET log_query_path = ?", ["home/osm.duckdb"]),
        ]:
            with pytest.raises(BadInput, match=OWN):
                reader.sql(query, parameters)
        reader.sql("COPY (SELECT ? AS a) TO ? (FORMAT ?)", ["home/osm.duckdb", "mine.txt", "csv"])
        assert Path("mine.txt").read_text() == "a\nhome/osm.duckdb\n"


@pytest.mark.parametrize(
    "query",
    [
        f"COPY {ROWS} TO 'mine.csv'; COPY {ROWS} TO 'mine.csv'; FROM 'mine.csv'",
        f"COPY {ROWS} TO 'home/mine.parquet'; FROM 'home/mine.parquet'",
        f"COPY {ROWS} TO 'parts' (PARTITION_BY a, OVERWRITE); SELECT a, b FROM 'parts/*/*.csv'",
        f"COPY {ROWS} TO 'maps/..' (PARTITION_BY a, APPEND); SELECT a, b FROM 'a=1/*.csv'",
        f"ATTACH 'mine.db'; CREATE TABLE mine.t AS {ROWS}; COPY FROM DATABASE mine TO memory; FROM memory.t",
        f"USE memory; CREATE TABLE t AS {ROWS}; EXPORT DATABASE 'out'; DROP TABLE t; "
        "IMPORT DATABASE 'out'; FROM t",
        "ATTACH 'links/hard' AS live (READ_ONLY); SELECT 1 AS a, count(*) AS b FROM live.fact_feature",
        "CREATE TEMP TABLE t (copy INT, execute INT); INSERT INTO t VALUES (1, 2); "
        "ALTER TABLE t RENAME copy TO a; SELECT a, execute AS b FROM t",
        f"SET threads = 1; SET memory_limit = '1GB'; SET TimeZone = 'Europe/Paris'; SET schema = 'main'; "
        f"SET temp_directory = 'spill'; RESET temp_directory; SET default_order = 'DESC'; FROM {ROWS}",
        "PREPARE pair AS SELECT $x AS a, 2 AS b; EXECUTE pair(x := 1)",
        f"BEGIN; FROM range(1000000); COPY {ROWS} TO 'mine.json'; COMMIT; FROM 'mine.json';; -- done",
    ],
)
def test_a_query_may_write_anywhere_else(home, query):
    assert json.loads(run(home, "sql", "--json", query).stdout) == [{"a": 1, "b": 2}]


def test_only_install_downloads_an_extension(home):
    asked = []

    class Repository(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Repository) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        local = f"SET custom_extension_repository = '{url}'; SET autoinstall_extension_repository = '{url}'"
        try:
            for query in (
                "FROM read_xlsx('mine.xlsx')",
                "ATTACH 'sqlite:mine.sqlite'",
                "LOAD excel",
                "SET autoinstall_known_extensions = true; FROM read_xlsx('mine.xlsx')",
            ):
                run(home, "sql", f"{local}; {query}", code=3)
            assert asked == []
            run(home, "sql", f"{local}; INSTALL excel", code=3)
            assert asked
        finally:
            server.shutdown()


def test_every_column_comes_out_when_names_repeat(home):
    query = """
        SELECT one.name, two.name, 'C' AS name_1, one.geom, two.geom
        FROM fact_feature AS one JOIN fact_feature AS two ON one.osm_id < two.osm_id
    """
    row = {"name": "A", "name_2": "B", "name_1": "C", "geom": "POINT (1 1)", "geom_1": "POINT (2 1)"}
    assert json.loads(run(home, "sql", query, "--json").stdout) == [row]
    assert list(csv.DictReader(io.StringIO(run(home, "sql", query, "--csv").stdout))) == [row]
    assert run(home, "sql", query).stdout.split()[10:] == " ".join(row.values()).split()
    with Reader(home.path) as reader:
        frame = reader.sql(query)
    assert list(frame.columns) == list(row)
    assert list(frame.iloc[0, :3]) == ["A", "B", "C"]


def test_a_product_may_read_tables_and_files_but_not_write_or_open_the_live_file(town, monkeypatch):
    monkeypatch.chdir(town.folder)
    duckdb.connect().execute(f"COPY {ROWS} TO 'prices.csv'")
    with open_store(town.home) as store:
        for query in (
            "FROM osm.main.fact_feature, features_at_change_set(1), range(2), unnest([1])",
            "FROM 'prices.csv', read_csv(['pri' || '*.csv'], header = true), query('FROM dim_area')",
        ):
            check_product_query(store, query)
            assert store.rows(f"SELECT count(*) FROM ({query})")
        for query, message in [
            ("FROM read_blob('home/osm.duckdb')", "live store"),
            ("SELECT (SELECT size FROM read_text(['prices.csv', 'home/' || 'osm.*']))", "live store"),
            ("FROM read_csv('file://' || 'FOLDER/links/hard')", "live store"),
            ("FROM read_csv(header = true, 'links/hard')", "live store"),
            ("FROM 'links/data_0.csv'", "live store"),
            ("FROM query_table('home/osm.duckdb')", "live store"),
            ("FROM query('FROM read_duckdb(''links/hard'')')", "live store"),
            ("FROM enable_logging(storage_path = 'home/locks')", "enable_logging"),
            ("FROM query('FROM enable_profiling(save_location = ''home/state.json'')')", "enable_profiling"),
            ("FROM json_execute_serialized_sql('{}')", "json_execute_serialized_sql"),
            ("FROM force_checkpoint()", "force_checkpoint"),
            ("WITH gone AS (DELETE FROM fact_feature RETURNING *) FROM gone", "DELETE"),
            (f"WITH saved AS (COPY {ROWS} TO 'home/osm.duckdb') SELECT 1", "COPY"),
        ]:
            with pytest.raises(BadInput, match=message):
                check_product_query(store, query.replace("FOLDER", str(town.folder)))
