import socket

import pytest
from click.testing import CliRunner

from osm_pipeline.cli import cli
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.load import load
from osm_pipeline.service import ports
from osm_pipeline.service.supervisor import sole_service
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.orchestration.conftest import shop
from osm_pipeline_tests.town import contents, everything_in


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
def test_the_headless_demo_leaves_another_store_alone_and_can_run_twice(town):
    town.load(shop(1))
    untouched = everything_in(town.home)
    first, second = (run("demo", "--headless", "--home", town.home.path) for _ in range(2))
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "A bakery opens" in first.output and "A bakery opens" not in second.output
    assert "at sequence 12" in second.output
    assert everything_in(town.home) == untouched

    demo, fresh = Home(town.home.path / "demo"), Home(town.folder / "fresh")
    assert read_state(demo).published_sequence == 12
    load(fresh, str(demo.path / "sample" / "after.osm.pbf"))
    assert contents(demo) == contents(fresh)


def test_up_refuses_what_cannot_work_before_it_loads(town):
    up = ("up", town.extract(shop(1)), "--home", town.home.path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(*up, "--port", taken.getsockname()[1])
    assert result.exit_code == 5 and "--port" in result.output
    with sole_service(town.home):
        result = run(*up)
    assert result.exit_code == 5 and "already running" in result.output
    assert run("up", "--feed", town.feed, "--home", town.home.path).exit_code == 2
    town.configure("sensor.max_atempts = 3")
    result = run(*up)
    assert result.exit_code == 3 and "max_attempts" in result.output
    assert not town.home.store_file.exists()


def test_a_default_port_that_is_taken_gives_way(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(ports, "DEFAULT_PORT", port)
        monkeypatch.setattr(ports, "DEFAULT_MAP_PORT", port)
        chosen = ports.choose_ports(None, None)
    assert len({port, chosen.dagster, chosen.map}) == 3


@pytest.mark.slow
def test_up_says_so_when_dagster_cannot_start(town):
    (town.home.path / "dagster").mkdir(parents=True)
    (town.home.path / "dagster" / "dagster.yaml").write_text("no_such_setting: true")
    result = run("up", "--home", town.home.path)
    assert result.exit_code == 1 and "Dagster did not start" in result.output
