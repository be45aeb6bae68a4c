import socket

import psutil
import pytest
from click.testing import CliRunner

from osm_pipeline._util.addresses import LOOPBACK
from osm_pipeline.cli import cli
from osm_pipeline.service import ports
from osm_pipeline.service.supervisor import sole_service
from osm_pipeline_tests.orchestration.conftest import shop
from osm_pipeline_tests.service.running import free_port


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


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
        chosen = ports.choose_ports(LOOPBACK, None, LOOPBACK, None)
    assert len({port, chosen.dagster, chosen.map}) == 3


@pytest.mark.slow
def test_a_load_that_fails_leaves_no_map_behind(town):
    before, port = set(psutil.Process().children(recursive=True)), free_port()
    result = run("up", town.folder / "none.osm.pbf", "--home", town.home.path, "--map-port", port)
    assert result.exit_code == 3 and "none.osm.pbf" in result.output
    assert set(psutil.Process().children(recursive=True)) <= before
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.slow
def test_up_says_so_when_dagster_cannot_start(town):
    (town.home.path / "dagster").mkdir(parents=True)
    (town.home.path / "dagster" / "dagster.yaml").write_text("no_such_setting: true")
    result = run("up", "--home", town.home.path)
    assert result.exit_code == 1 and "Dagster did not start" in result.output
