"""An option that is given twice is taken both times, or refused."""

import click
import pytest
from click.testing import CliRunner

from osm_pipeline import Reader
from osm_pipeline.cli import cli
from osm_pipeline_tests.command import run
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN, by
from osm_pipeline_tests.web.serving import client_for


def test_every_option_of_every_command_takes_both_values_or_refuses(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    root, refused, taken = click.Context(cli), set(), set()
    for name in cli.list_commands(root):
        command = cli.get_command(root, name)
        for option in (each for each in command.params if isinstance(each, click.Option)):
            flag = option.opts[-1]
            if option.is_flag and not option.secondary_opts:
                continue
            twice = [flag, *option.secondary_opts] if option.is_flag else [flag, "1", f"{flag}=2"]
            if option.multiple:
                given = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(twice)
                assert given[0][option.name] == ["1", "2"]
                taken.add((name, flag))
            else:
                result = CliRunner().invoke(cli, [name, *twice])
                assert result.exit_code == 2 and "more than once" in result.output, (name, flag)
                refused.add((name, flag))
    assert {("export", "--bbox"), ("load", "--feed"), ("status", "--home")} < refused
    assert {("changes", "--mapper"), ("sync", "--table")} < taken
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        "--home a --home b status",
        "--home a status --home b",
        "--home a demo --home b",
        "edit node/1 --set name=a --set name=b",
        "changes --json --csv",
    ],
)
def test_two_values_for_one_thing_are_refused(arguments, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, arguments.split())
    assert result.exit_code == 2 and "Choose one" in result.output


def test_filters_take_every_value_and_the_map_refuses_two(town):
    def ids(*options):
        lines = run(town.home, "changes", "--csv", *options).stdout.splitlines()
        return [int(line.partition(",")[0]) for line in lines[1:]]

    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    for number, mapper in enumerate(("vic", "kim", "ann"), 2):
        town.announce(*by(mapper, 10 + number, f"n2 v{number} x1 y{number}"))
    town.pipeline.update()
    assert ids("--mapper", "vic", "--mapper", "ann") == [2, 4]
    assert ids("--osm-changeset", 12, "--osm-changeset", 13, "--mapper", "kim", "--mapper", "ann") == [3]
    assert ids("--reason", "initial_load", "--reason", "replication") == [1, 2, 3, 4]
    assert ids("--limit", 1, "--limit", 1, "--home", town.home.path, "--csv") == [4]
    assert ids("--mapper", "--limit", "--mapper", "kim", "--limit", 1) == [3]
    with Reader(town.home.path) as reader:
        assert list(reader.changes(mapper=["kim", "ann"]).change_set_id) == [3, 4]
        assert list(reader.changes(osm_changeset=12).change_set_id) == [2]
        assert reader.changes(mapper=[]).empty
    client = client_for(town.home)
    assert client.get("/edits?mapper=vic&mapper=vic").status_code == 200
    for address in ("/edits?mapper=vic&mapper=kim", "/search?q=a&q=b", "/tiles.json?x=1&x=2"):
        answer = client.get(address)
        assert answer.status_code == 400 and "more than once" in answer.text
