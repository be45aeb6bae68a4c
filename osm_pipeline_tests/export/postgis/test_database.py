"""What can go wrong on PostgreSQL's side: other tables, other writers, logins and lost connections."""

import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from osm_pipeline import Pipeline, PipelineError
from osm_pipeline_tests.command import run, wait_until
from osm_pipeline_tests.export.postgis.conftest import MARKS, NO_PRODUCTS, Postgis, advance, sent, shop
from osm_pipeline_tests.needs import program
from osm_pipeline_tests.postgres import ROLE_WITH_PASSWORD

pytestmark = MARKS

WAITING = (
    "SELECT pid FROM pg_stat_activity WHERE application_name = 'osm-pipeline' AND wait_event_type = 'Lock'"
)


@contextmanager
def stalled_sync(postgis, home):
    """A sync that has written all_shop, and waits for fact_feature until the block ends."""
    with ThreadPoolExecutor() as pool, psycopg.connect(postgis.url) as other:
        other.execute(f"LOCK {postgis.schema}.fact_feature IN SHARE MODE")

        def start():
            return pool.submit(Pipeline(home.path).sync, postgis.url, schema=postgis.schema)

        first = start()
        wait_until(lambda: postgis.sql(WAITING))
        yield first, start


@pytest.mark.parametrize("name", ["fact_feature", "osm_pipeline_sync"])
def test_a_table_that_it_did_not_make_is_never_touched(shops, postgis, name):
    postgis.sync(shops.home)
    postgis.sql(
        f"""CREATE TABLE mine (LIKE {name} INCLUDING ALL); INSERT INTO mine SELECT * FROM {name};
            DROP TABLE {name}; ALTER TABLE mine RENAME TO {name}"""
    )
    before = postgis.sql(f"SELECT xmin::text, * FROM {name}")
    advance(shops, shop(1, 2))
    with pytest.raises(PipelineError, match=f"{name} exists, and `sync` did not make it"):
        postgis.sync(shops.home, full=True)
    assert postgis.sql(f"SELECT xmin::text, * FROM {name}") == before
    postgis.sql(f"DROP TABLE {name}")
    assert postgis.sync(shops.home)["fact_feature"].copied_because


def test_other_writers_are_refused_and_a_dropped_table_is_given_up(shops, postgis):
    postgis.schema = 'An "odd" %s name'
    postgis.sync(shops.home, classes="shop", tables="fact_feature")
    for edit in ("UPDATE all_shop SET name = ''", "TRUNCATE fact_feature", "DELETE FROM osm_pipeline_sync"):
        with pytest.raises(psycopg.Error, match="only `osm-pipeline sync` writes"):
            postgis.sql(edit)
    postgis.sql("ALTER TABLE fact_feature DISABLE TRIGGER ALL; DELETE FROM fact_feature; DROP TABLE all_shop")
    done = run(shops.home, "sync", postgis.url, "--schema", postgis.schema)
    assert "may have been edited" in done.stdout
    assert "all_shop is gone" in done.stderr
    assert [each.copied_because for each in postgis.sync(shops.home).values()] == [None]


def test_rows_that_were_changed_past_the_trigger_are_put_right(shops, postgis):
    postgis.sync(shops.home, classes="shop", tables="fact_feature")
    edit, switch = (
        "UPDATE all_shop SET name = 'x'",
        "ALTER TABLE all_shop {} TRIGGER osm_pipeline_guard".format,
    )
    for statements in (
        (switch("DISABLE"), edit, switch("ENABLE")),
        (f"{switch('DISABLE')}; {edit}; {switch('ENABLE ALWAYS')}",),
        ("SET session_replication_role = replica", edit, "RESET session_replication_role"),
        ("ALTER TABLE all_shop ALTER name TYPE text USING 'x'",),
    ):
        for statement in statements:
            postgis.sql(statement)
        done = sent(postgis.sync(shops.home))
        assert "may have been edited" in done["all_shop"] and done["fact_feature"] == (0, 0)
    postgis.sql("CREATE INDEX ON all_shop (name); ALTER TABLE all_shop ADD mine int")
    postgis.sql("GRANT SELECT ON all_shop TO public")
    for table in ("all_shop", "pg_trigger", "pg_attribute"):
        postgis.connection.execute(f"VACUUM (FULL, FREEZE, ANALYZE) {table}")
    assert sent(postgis.sync(shops.home)) == {"all_shop": (0, 0), "fact_feature": (0, 0)}


SETTINGS = {
    **dict.fromkeys(("statement_timeout", "idle_in_transaction_session_timeout"), "'100ms'"),
    **dict.fromkeys(("array_nulls", "standard_conforming_strings"), "off"),
    "DateStyle": "'German, DMY'",
    "IntervalStyle": "sql_standard",
    "TimeZone": "'Pacific/Chatham'",
    "quote_all_identifiers": "on",
    "search_path": "''",
    "default_transaction_isolation": "serializable",
    "session_replication_role": "replica",
}
AWKWARD = """SELECT feature_key, name, DATE '2024-02-03' AS day, [name, NULL] AS names,
                    INTERVAL '-1 day' + INTERVAL '2 hours' AS span FROM fact_feature"""


def test_a_publication_and_the_settings_of_a_database_change_nothing(shops, postgis):
    postgis.sql(f"CREATE DATABASE {postgis.schema}")
    url = f"{postgis.url.rpartition('/')[0]}/{postgis.schema}"
    shops.configure(f"""{NO_PRODUCTS}[products.awkward]\nsql = '''{AWKWARD}'''
        [[edges]]\ndownstream = "awkward"\nrule = "keyed"\nkeys = ["feature_key"]""")
    with psycopg.connect(url, autocommit=True) as connection:
        strict = Postgis(url, connection, "osm")
        strict.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        for name, value in SETTINGS.items():
            strict.sql(f"ALTER DATABASE {postgis.schema} SET {name} = {value}")
        advance(shops, shop(1, 2))
        strict.sync(shops.home, tables=["awkward", "fact_feature"])
        strict.sql(
            """CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_sleep(0.15); RETURN NULL; END';
               CREATE TRIGGER slow BEFORE DELETE ON awkward EXECUTE FUNCTION slow();
               ALTER TABLE awkward ENABLE ALWAYS TRIGGER slow"""
        )
        advance(shops, shop(2, 2))
        assert sent(strict.sync(shops.home)) == {"awkward": (1, 1), "fact_feature": (1, 1)}
        strict.sql("ALTER TABLE awkward REPLICA IDENTITY DEFAULT")  # as earlier releases left it
        strict.sync(shops.home, full=True)


def test_two_syncs_take_turns_and_the_later_sends_the_newer_copy(shops, postgis):
    postgis.sync(shops.home, classes="shop", tables="fact_feature")
    advance(shops, shop(1, 2))
    shops.configure(f"{NO_PRODUCTS}store.lock_wait_seconds = 600")
    with stalled_sync(postgis, shops.home) as (first, start):
        second = start()
        wait_until(lambda: len(postgis.sql(WAITING)) == 2)
        advance(shops, shop(2, 2))
        assert postgis.sql("SELECT DISTINCT name FROM all_shop") == [("v1",)]
        shops.configure(f"{NO_PRODUCTS}store.lock_wait_seconds = 0")
        assert (
            "Another sync" in run(shops.home, "sync", postgis.url, "--schema", postgis.schema, code=5).stderr
        )
    for done, sequence in (first, 1), (second, 2):
        assert done.result().sequence == sequence
        assert [(each.inserted, each.copied_because) for each in done.result().tables] == [(1, None)] * 2
    postgis.assert_equal(shops.home)


def test_a_lost_connection_is_made_again(shops, postgis):
    postgis.sync(shops.home, classes="shop", tables="fact_feature")
    advance(shops, shop(1, 2))
    with stalled_sync(postgis, shops.home) as (done, _):
        assert postgis.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM ({WAITING}) AS sync") == [(True,)]
    assert [each.inserted for each in done.result().tables] == [1, 1]
    postgis.assert_equal(shops.home)


def test_a_role_needs_only_its_schema_and_no_failure_shows_its_password(shops, postgis):
    postgis.sql("CREATE EXTENSION IF NOT EXISTS postgis SCHEMA public")
    postgis.sql(f"CREATE ROLE {ROLE_WITH_PASSWORD} LOGIN PASSWORD 'hush@hush'")
    place = postgis.url.partition("@")[2]
    login = f"postgresql://{ROLE_WITH_PASSWORD}"
    good = f"{login}:hush%40hush@{place}"
    for url, words, code in (
        (good, "permission denied", 3),
        (f"{login}:hush@{place}", "authentication failed", 3),
        (f"{login}@{place}?password=hush", "authentication failed", 3),
        (f"{good}_missing", "does not exist", 3),
        (f"{login}:hush@/db?host={shops.folder}", "Cannot connect", 5),
        *(
            (f"{login}:{bad}@{place}", "no valid URL", 2)
            for bad in ("a@hush", "hush%zz", "1/hush", "hush%ff")
        ),
        (f"mysql://me:hush@{place}", "no valid URL", 2),
    ):
        with pytest.raises(PipelineError, match=words) as failed:
            Pipeline(shops.home.path).sync(url, schema=postgis.schema)
        assert failed.value.exit_code == code
        assert "hush" not in "".join(traceback.format_exception(failed.value))
    postgis.sql(f"CREATE SCHEMA {postgis.schema} AUTHORIZATION {ROLE_WITH_PASSWORD}")
    assert "hush" not in run(shops.home, "sync", good, "--schema", postgis.schema, "--json").output
    postgis.assert_equal(shops.home)


def test_a_wrong_name_is_refused_and_leaves_nothing_behind(shops, postgis):
    for options, words in (
        (("--class", "shops", "--schema", postgis.schema), "no class 'shops'"),
        (("--table", "area_stats", "--schema", postgis.schema), "no table 'area_stats'"),
        (("--schema", "s" * 64), "1 to 63 bytes"),
    ):
        assert words in run(shops.home, "sync", postgis.url, *options, code=2).stderr
    assert "postgis.url" in run(shops.home, "sync", code=2).stderr
    assert postgis.sql(f"SELECT to_regnamespace('{postgis.schema}')") == [(None,)]


def test_a_table_from_an_older_dump_is_copied_again(shops, postgis):
    postgis.sync(shops.home)
    table = f"{postgis.schema}.fact_feature"
    dump = subprocess.check_output([program("pg_dump"), postgis.url, "--clean", "-t", table])
    advance(shops, shop(1, 2))
    postgis.sync(shops.home)
    subprocess.run([program("psql"), postgis.url, "-v", "ON_ERROR_STOP=1"], input=dump, check=True)
    assert "restore of a dump" in postgis.sync(shops.home)["fact_feature"].copied_because


def test_a_misplaced_url_is_not_repeated(town):
    printed = run(town.home, "sync", "--class", "shop", "amenity", "postgresql://a:secret@/b", code=2).output
    assert "one URL" in printed and "secret" not in printed
