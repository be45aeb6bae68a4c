import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest

import osm_pipeline
from osm_pipeline.store.live import open_store
from osm_pipeline.store.published import publish
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.needs import missing

SHOP = "n1 v1 Tshop=tea,name=A x0 y0"
OLD_DUCKDB = Path(sys.prefix) / "duckdb-1.5"


@pytest.fixture
def home(town):
    def set_up():
        town.load(SHOP)
        run(town.home, "refresh")

    town.once(__name__, set_up)
    return town.home


@contextmanager
def opened_elsewhere(path):
    script = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        reader.stdout.readline()
        try:
            yield reader
        finally:
            reader.kill()


def test_a_reader_of_the_live_file_is_named_after_a_bounded_wait(town, home):
    town.configure("[store]\nlock_wait_seconds = 0.3")
    with opened_elsewhere(home.store_file) as reader:
        assert f"locked by process {reader.pid} " in run(home, "update", code=5).stderr
    run(home, "update")


def test_readers_answer_while_a_writer_works_and_never_block_it(town, home):
    town.configure("[store]\nlock_wait_seconds = 0.3")
    town.apply("n1 v2 dD")
    with opened_elsewhere(home.published_file), open_store(home) as store:
        assert json.loads(run(home, "status", "--json").stdout)["busy"]
        assert "It shows sequence 0" in run(home, "history", "n1").stderr
        publish(store)
        assert "Showing sequence 1" in run(home, "sql", "SELECT 1").stderr
        assert f"locked by process {os.getpid()} " in run(home, "update", code=5).stderr
        # Publishing must not have dropped DuckDB's own lock.
        probe = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", home.store_file]
        assert b"lock" in subprocess.run(probe, capture_output=True).stderr


def test_two_writers_at_once_apply_each_sequence_once(town, home):
    town.configure("[store]\nlock_wait_seconds = 120")
    for version in range(2, 10):
        town.announce(f"n1 v{version} Tshop=tea x0 y0")
    with start(home, "update") as first, start(home, "update") as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert town.rows("SELECT list(sequence ORDER BY change_set_id) FROM change_set") == [([*range(9)],)]


def test_a_long_lived_reader_picks_up_each_new_copy(town, home):
    with osm_pipeline.Reader(home.path) as reader:
        assert (reader.sequence, list(reader.features()["name"])) == (0, ["A"])
        town.apply("n1 v2 uMapper Tshop=tea,name=B x0 y0")
        town.correct(SHOP.replace("=A", "=C"))
        run(home, "refresh")
        assert (reader.sequence, list(reader.features()["name"])) == (1, ["C"])
        assert list(reader.features(sequence=1)["name"]) == ["B"]
        assert list(reader.history("node/1")["tags_changed"]) == [
            {},
            {"name": ["A", "B"]},
            {"name": ["B", "C"]},
        ]
        assert list(reader.history("node/2").columns) == list(reader.history("node/1").columns)
        assert list(reader.changes(mapper="Mapper")["sequence"]) == [1]
        assert list(reader.corrections()["element"]) == ["node/1"]
        with pytest.raises(osm_pipeline.PipelineError, match="nothing at sequence 9"):
            reader.features(sequence=9)


def test_plain_sql_picks_up_a_new_copy_by_attaching_again(town, home):
    attach = f"ATTACH '{home.published_file}' AS any_name (READ_ONLY); USE any_name"
    with duckdb.connect() as db:
        db.execute(attach)
        town.apply("n1 v2 dD")
        run(home, "refresh")
        assert db.execute("SELECT count(*) FROM fact_feature").fetchall() == [(1,)]
        db.execute("USE memory; DETACH any_name;" + attach)
        assert db.execute("SELECT count(*) FROM features_at_sequence(1)").fetchall() == [(0,)]


def test_duckdb_1_5_reads_every_table_view_and_macro(town):
    if not OLD_DUCKDB.exists():
        missing("DuckDB 1.5 (`make install` puts it in the environment)")
    # Enough lines for a row group that is packed as plain coordinates, and an old version, which gets zstd.
    town.configure("[tiles]\nenabled = false")
    town.load(
        "n1 v1 Tshop=tea x0.000001 y0",
        *(f"n{id} v1 x{id / 1e6:.6f} y0" for id in range(2, 100)),
        *(f"w{id} v1 Thighway=path Nn{2 + id % 97},n{3 + id % 97}" for id in range(2, 16_402)),
    )
    town.apply("n1 v2 Tbuilding=yes,height=3 x0 y1")
    town.pipeline.refresh()
    with open_store(town.home) as store:
        sql = "SELECT list(compression) FROM pragma_storage_info(?) WHERE column_name = 'geom'"
        assert "ALP" in store.value(sql, ["fact_feature"])
        assert "ZSTD" in store.value(sql, ["internal.superseded"])
    script = """
import duckdb, sys
db = duckdb.connect()
db.execute(f"ATTACH '{sys.argv[1]}' AS any_name (READ_ONLY)")
for (name,) in [*db.execute("SHOW TABLES FROM any_name.main").fetchall(), ("feature_counts('day')",)]:
    db.execute(f"SELECT max(length(t::VARCHAR)) FROM any_name.{name} AS t").fetchall()
calls = "at_sequence(0)", "at_change_set(1)", "as_of(now())", "at_source_time('2024-01-01 12:00:00Z')"
query = "SELECT ST_AsText(geom) FROM any_name.features_{} WHERE osm_id = 1"
print(duckdb.__version__[:3], *(db.execute(query.format(call)).fetchone()[0] for call in calls))
"""
    environment = {**os.environ, "PYTHONPATH": str(OLD_DUCKDB)}
    done = subprocess.run(
        [sys.executable, "-c", script, town.home.published_file],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1.5 POINT (1e-06 0) POINT (1e-06 0) POINT (0 1) POINT (1e-06 0)\n", done.stderr


def test_status_recovers_from_a_lost_or_stale_state_file(town, home):
    stale = home.state_file.read_bytes()
    town.apply()
    for text, died in ((b"{half", False), (stale, True)):
        home.state_file.write_bytes(text)
        if died:
            home.scratch.mkdir()
        assert json.loads(run(home, "status", "--json").stdout)["sequence"] == 1


@pytest.mark.parametrize("step", ["apply", "publish"])
def test_a_full_disk_loses_nothing(town, home, step):
    town.announce(*(f"n{id} v2 Tshop=tea,name={id}{'x' * 99} x0 y0" for id in range(1, 301)))
    if step == "publish":
        run(home, "update", "--no-publish")

    def no_file_may_grow_past_a_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with start(home, "update", preexec_fn=no_file_may_grow_past_a_limit) as update:
        output, _ = update.communicate()
    assert update.returncode == 5 and "The disk is full" in output and "Traceback" not in output
    assert read_state(home).position.sequence == (step == "publish")
    assert "shows sequence 0" in run(home, "sql", "SELECT 1").stderr.lower().replace("showing", "shows")
    run(home, "update")
    run(home, "reconcile", "--deep")
    assert json.loads(run(home, "sql", "SELECT count(*) AS n FROM fact_feature", "--json").stdout) == [
        {"n": 300}
    ]
