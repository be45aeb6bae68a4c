import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import tomllib

import click
import msgspec
import psutil
import pytest
from click.testing import CliRunner

from osm_pipeline.cli import cli
from osm_pipeline.config.settings import Settings
from osm_pipeline.features.mapping import DEFAULT_MAPPING, mapping_of, read_mapping
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run, start, wait_until
from osm_pipeline_tests.town import announce

SHOP = "n1 v1 Tshop=tea,name=A x0 y0"


@pytest.fixture
def home(town):

    def set_up():
        announce(town.feed, 0, [])
        run(town.home, "load", town.extract(SHOP), "--feed", town.feed)

    town.once(__name__, set_up)
    return town.home


def as_json(home, *arguments, code=0):
    return json.loads(run(home, *arguments, "--json", code=code).stdout)


def test_update_refreshes_and_publishes(town, home):
    town.announce("n1 v3 c5 uMapper Tshop=tea,name=B x0 y0")
    town.announce()
    before = as_json(home, "status")
    assert (before["sequence"], before["head"], before["lag"], before["lag_seconds"]) == (0, 2, 2, 2 * 86400)
    assert "At sequence 2, up to date" in run(home, "update").stdout
    after = as_json(home, "status", "--check")
    assert (after["sequence"], after["published_sequence"], after["features"]) == (2, 2, 1)
    assert {product["watermark"] for product in after["products"].values()} == {3}
    assert as_json(home, "sql", "SELECT name, geom FROM fact_feature") == [
        {"name": "B", "geom": "POINT (0 0)"}
    ]
    for reference in ("node/1", "n1", "https://www.openstreetmap.org/node/1/history#map=1/2/3"):
        story = run(home, "history", reference).stdout
        assert "~ name = A -> B" in story and "node/1 retagged (by Mapper in OSM changeset 5)" in story
    assert [version["action"] for version in as_json(home, "history", "n1")] == ["created", "modified"]


def test_changes_filters_and_sums(town, home):
    town.announce("n1 v2 c5 uOne Tshop=tea x0 y0", "n2 v1 c6 uTwo Tshop=tea x0 y0")
    town.announce()
    run(home, "update")
    run(
        home,
        "apply",
        town.file(".osc", SHOP),
        "--reason",
        "survey",
        "--actor",
        "o'brien's team",
        "--note",
        "Seen",
    )
    assert [row["reason"] for row in as_json(home, "changes", "--limit", 2)] == ["replication", "survey"]
    for option in (("--mapper", "Two"), ("--osm-changeset", 6)):
        (row,) = as_json(home, "changes", *option)
        assert (row["sequence"], row["features_created"], row["features_modified"]) == (1, 1, 0)
    sums = {by: as_json(home, "changes", "--by", by) for by in ("reason", "actor", "mapper", "month")}
    assert [(row["reason"], row["change_sets"], row["empty"]) for row in sums["reason"]][1] == (
        "replication",
        2,
        1,
    )
    assert [row["actor"] for row in sums["actor"]] == ["o'brien's team", "osm-pipeline"]
    assert {row["mapper"]: row["feature_changes"] for row in sums["mapper"]} == {"One": 1, "Two": 1, None: 1}
    assert (sums["month"][0]["month"], sums["month"][0]["change_sets"]) == ("2024-01-01", 3)
    assert [(row["element"], row["standing"]) for row in as_json(home, "corrections")] == [("node/1", True)]


def test_exit_codes_and_messages(town, home, tmp_path):
    diff = town.file(".osc", "n1 v2 dD")
    (tmp_path / "broken.osc").write_text("<osmChange")
    for code, message, arguments in [
        (0, "already applied", ("apply", diff, "--sequence", 0)),
        (2, "--sequence and --reason", ("apply", diff)),
        (2, "--actor", ("apply", diff, "--reason", "correction")),
        (2, "names no OSM element", ("history", "street")),
        (3, "broken.osc", ("apply", tmp_path / "broken.osc", "--sequence", 1)),
        (3, "absent.osc", ("apply", tmp_path / "absent.osc", "--sequence", 1)),
        (3, "way/5 has never been a feature", ("history", "w5")),
        (3, "Queries cannot write", ("sql", "DELETE FROM fact_feature")),
        (3, "Correct the query", ("sql", "SELEKT")),
        (4, "Sequence 5 would leave a gap: the store is at 0", ("apply", diff, "--sequence", 5)),
    ]:
        result = run(home, *arguments, code=code)
        assert message in (result.stderr if code else result.stdout)
    (town.feed / "state.txt").unlink()
    assert "no state.txt" in run(home, "update", code=5).stderr
    assert "unknown" in run(home, "status").stdout
    home.store_file.unlink()
    for command in ("status", "update", "resume"):
        assert "There is no store" in run(home, command, code=3).stderr


def test_sequences_before_a_broken_one_are_published(town, home):
    town.announce("n1 v2 dD")
    town.announce().write_bytes(b"")
    run(home, "update", code=3)
    assert as_json(home, "sql", "SELECT sequence FROM replication_state") == [{"sequence": 1}]


def test_readers_are_warned_when_the_copy_lags(town, home):
    town.announce("n1 v2 dD")
    run(home, "update", "--no-refresh", "--no-publish")
    assert "lags. It shows sequence 0" in run(home, "sql", "SELECT 1").stderr
    assert "vector_tiles is behind" in run(home, "status", "--check", code=1).stderr
    assert "partial" in run(home, "impact").stdout
    run(home, "refresh")
    assert run(home, "sql", "SELECT 1").stderr == "Showing sequence 1 (change set 2).\n"


def test_impact_of_a_file_changes_nothing(town, home):
    dry = as_json(home, "impact", town.announce("n1 v2 dD"))
    assert (dry["dry_run"], dry["examples"][0]["name"], town.features()) == (True, "A", ["node/1"])
    run(home, "update")
    applied = as_json(home, "impact", "--sequence", 1)
    assert [step["scope"] for step in applied["products"]] == [step["scope"] for step in dry["products"]]


def test_check_fails_on_lag_a_hold_and_a_failed_reconciliation(town, home):
    town.announce()
    assert "1 behind the feed" in run(home, "status", "--check", code=1).stderr
    run(home, "status", "--check", "--max-lag", "2d")
    run(home, "update")
    assert "newest data" in run(home, "status", "--check", "--max-age", "1d", code=1).stderr
    run(home, "hold", "--note", "Looking")
    assert "on hold" in run(home, "status", "--check", code=1).stderr
    run(home, "resume")
    town.rows("UPDATE fact_feature SET name = 'X'")
    assert as_json(home, "reconcile", code=1)["discrepancies"] == 1
    assert "reconciliation" in run(home, "status", "--check", code=1).stderr
    run(home, "reconcile", "--repair")
    run(home, "status", "--check")


def test_strangers_text_steers_neither_terminal_nor_spreadsheet(town, home):
    run(home, "load", town.extract("n1 v2 Tshop=tea,name=%3d%1+1%1b%[2J%a%x x-1 y0"))
    query = "SELECT name, point_lon FROM fact_feature"
    assert list(csv.reader(io.StringIO(run(home, "sql", query, "--csv").stdout)))[1][1] == "-1.0"
    assert "\"'=1+1" in run(home, "sql", query, "--csv").stdout
    for arguments in (("sql", query), ("history", "n1")):
        assert r"=1+1\x1b[2J\nx" in run(home, *arguments).stdout
    assert as_json(home, "sql", query)[0]["name"] == "=1+1\x1b[2J\nx"


def test_output_survives_an_ascii_locale(town, home):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    for options, expected in (((), r"Th\xe9"), (("--csv",), "Thé")):
        with start(home, "sql", "SELECT 'Thé'", *options, env=environment, encoding="utf-8") as query:
            assert expected in query.stdout.read()


def test_init_writes_the_defaults_and_overwrites_nothing(town):
    run(town.home, "init")
    assert mapping_of(town.home).fingerprint == read_mapping(DEFAULT_MAPPING).fingerprint
    assert town.home.settings == Settings(mapping="mapping.toml")
    uncommented = re.sub(r"^#(?=\S)", "", town.home.settings_file.read_text(), flags=re.MULTILINE)
    shown = tomllib.loads(uncommented)
    msgspec.convert(shown, Settings)
    for section in msgspec.structs.fields(Settings):
        assert section.encode_name in shown
        if isinstance(section.type, type) and issubclass(section.type, msgspec.Struct):
            assert set(section.type.__struct_encode_fields__) == set(shown[section.encode_name])
    defaults = tomllib.loads(re.sub(r".*# example.*", "", uncommented))
    del defaults["products"], defaults["edges"], defaults["inputs"], defaults["tilesets"], defaults["guards"]
    assert msgspec.convert(defaults, Settings) == town.home.settings
    town.configure("actor = 'mine'")
    run(town.home, "init")
    assert town.home.settings.actor == "mine"


def test_a_misspelt_setting_is_named(town, home):
    town.configure("[history]\nkeep_dayz = 3")
    assert (
        "history.keep_dayz: no such setting.\nDid you mean `keep_days`?" in run(home, "update", code=3).stderr
    )


def test_every_command_has_an_example():
    for name in cli.list_commands(click.Context(cli)):
        assert f"  osm-pipeline {name}" in CliRunner().invoke(cli, [name, "--help"]).output


def test_status_imports_nothing_heavy(home):
    command = [sys.executable, "-X", "importtime", "-m", "osm_pipeline", "--home", home.path, "status"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported and not imported & {
        "dagster",
        "duckdb",
        "numpy",
        "pandas",
        "pyarrow",
        "requests",
    }


def test_sigterm_during_a_products_query_stops_the_follower_and_is_no_failure(town, home):
    town.configure("[products.endless]\nsql = 'SELECT sum(hash(range)) AS n FROM range(1000000000000)'")
    town.announce()
    with start(home, "update", "--follow") as follower:
        assert "sequence 1" in follower.stdout.readline()
        process = psutil.Process(follower.pid)
        busy_from = process.cpu_times().user
        wait_until(lambda: process.cpu_times().user > busy_from + 2)
        follower.terminate()
        assert (follower.wait(60), follower.stdout.read()) == (0, "Stopped.\n")
    assert read_state(home).failures == {}


def test_follow_rides_out_an_outage_and_stops_on_sigterm(town, home):
    town.configure("[feed]\npoll_seconds = 0.05")
    (town.feed / "state.txt").unlink()
    with start(home, "update", "--follow") as follower:
        try:
            assert "Waiting" in follower.stdout.readline()
            for sequence in (1, 2):
                town.announce(f"n1 v{sequence + 1} Tshop=tea x0 y0")
                wait_until(lambda: read_state(home).published_sequence == town.sequence)
        finally:
            follower.send_signal(signal.SIGTERM)
        assert follower.wait() == 0


def test_follow_stops_even_if_the_signal_came_during_a_finalizer(home):
    script = """
import signal, sys
from osm_pipeline import cli
from osm_pipeline.operations.update import Update

class Signalling:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

poll = Update._once
Update._once = lambda *given, **named: (bool(Signalling()), poll(*given, **named))[1]
cli.main()
"""
    command = [sys.executable, "-c", script, "update", "--follow", "--home", home.path]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.endswith("Stopped.\n")
