"""Where the map listens, which names it answers to, and where its links to Dagster lead."""

import re
import socket
from ipaddress import ip_address

import pytest
import requests
from starlette.testclient import TestClient

from osm_pipeline._util.addresses import Host
from osm_pipeline.web.app import create_app
from osm_pipeline_tests import needs
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.homes import rows
from osm_pipeline_tests.web.serving import serving

EVERYWHERE = Host("0.0.0.0", ip_address("0.0.0.0"))  # these apps have no socket
OUTSIDE = "198.51.100.1"


@pytest.mark.parametrize("command", [["serve"], ["up"], ["demo"], ["update", "--follow"]])
def test_a_host_that_cannot_be_listened_on_is_explained(town, command):
    assert "not this machine's" in run(town.home, *command, "--host", "203.0.113.7", code=2).stderr
    for host in ("", "0", "127.0.0.1:80", "http://localhost", "127.0.0.256"):
        assert "only an address or a name" in run(town.home, *command, "--host", host, code=2).stderr
    assert not town.home.path.exists()


def test_dagster_is_opened_only_on_a_host_that_is_named(town):
    assert "needs --host" in run(town.home, "up", "--open-dagster-without-login", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("host", "in_url"), [("127.0.0.2", "127.0.0.2"), ("[::1]", "[::1]")])
def test_it_listens_there_and_nowhere_else(sample, host, in_url):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        needs.missing("IPv6")
    with socket.create_server(("127.0.0.1", 0)) as ours:  # so it cannot have taken this address too
        port = ours.getsockname()[1]
        with serving(sample, "--host", host, "--port", port) as url:
            assert url == f"http://{in_url}:{port}"
            assert requests.get(f"{url}/tiles.json", timeout=120).json()["tiles"][0].startswith(url)


@pytest.mark.parametrize("host", [Host.named("127.0.0.1"), Host.named("localhost"), EVERYWHERE])
def test_a_stranger_name_reaches_only_the_probes_of_a_shared_server(town, host):
    town.configure('serve.allowed_hosts = ["Osm.example"]')
    client = TestClient(create_app(town.home, host=host))

    def status(path, name):
        return client.get(path, headers={"host": name}).status_code

    for name in (OUTSIDE, f"{OUTSIDE}:80", "[fd00::1]:3001", "LOCALHOST", "osm.example:1"):
        assert status("/static/page.js", name) == status("/metrics", name) == 200
    for name in ("other.example", "127.0.0.1.example", "localhost@other.example", "[::1].example", ""):
        assert status("/static/page.js", name) == status("/metrics/../", name) == 400
        assert status("/metrics", name) == status("/healthz", name) == (200 if host is EVERYWHERE else 400)
    assert "serve.allowed_hosts" in client.get("/", headers={"host": "other.example"}).text
    assert host is not EVERYWHERE or status("/static/page.js", socket.gethostname()) == 200


@pytest.mark.parametrize(
    ("dagster", "reached_on", "asked_for", "link"),
    [
        ("127.0.0.1", "127.0.0.1", "localhost", "127.0.0.1"),
        ("127.0.0.1", OUTSIDE, OUTSIDE, None),
        ("localhost", OUTSIDE, "localhost", None),  # by a container's published port
        ("0.0.0.0", OUTSIDE, OUTSIDE, OUTSIDE),
        ("0.0.0.0", OUTSIDE, "localhost", "localhost"),
        ("[::]", OUTSIDE, "[fd00::1]", "[fd00::1]"),
        ("dagster.example", OUTSIDE, OUTSIDE, "dagster.example"),
    ],
)
def test_no_link_to_dagster_leads_a_visitor_to_their_own_machine(
    sample, dagster, reached_on, asked_for, link
):
    client = TestClient(create_app(sample, f"http://{dagster}:3000", EVERYWHERE), f"http://{reached_on}")
    ((mapper,),) = rows(sample, "SELECT min(mapper) FROM element_edit")
    for path, part in (("/change-sets/2", "runs"), ("/edits?mapper=" + mapper, "guess")):
        page = client.get(path, headers={"host": f"{asked_for}:3001"})
        hosts = set(re.findall(f'href="http://([^"]*):3000/{part}/', page.text))
        assert page.status_code == 200 and hosts == ({link} if link else set())
