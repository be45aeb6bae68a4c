import base64
import hashlib
import json
import re
import socket
import subprocess
from pathlib import Path

import pytest
import requests

from osm_pipeline._util.addresses import LOOPBACK
from osm_pipeline.errors import BadInput
from osm_pipeline.web import maplibre
from osm_pipeline_tests.command import run
from osm_pipeline_tests.web.serving import client_for, command, local_maplibre, serving


def test_the_command_serves_until_it_is_terminated(sample):
    with serving(sample, "--port", 0, OSM_PIPELINE_DAGSTER_URL="http://127.0.0.1:3000") as url:
        assert url.startswith("http://127.0.0.1:")
        assert "http://127.0.0.1:3000/runs/" in requests.get(f"{url}/change-sets/2", timeout=60).text
        second = subprocess.run(command(sample, "serve", "--port", url.split(":")[2]), capture_output=True)
    assert second.returncode == 2
    assert b"another program is using it" in second.stderr


def test_a_taken_default_port_gives_way_to_a_free_one():
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        with LOOPBACK.listen_by_default(None, taken, "--port") as listener:
            assert listener.getsockname()[1] != taken
    with LOOPBACK.listen_by_default(None, taken, "--port") as listener:
        assert listener.getsockname() == ("127.0.0.1", taken)


@pytest.mark.parametrize("url", ["/", "/tiles.json", "/static/page.js", "/elsewhere"])
def test_only_its_own_host_names_are_answered_and_always_with_a_policy(client, url):
    assert client.get(url, headers={"host": "127.0.0.1.example.invalid"}).status_code == 400
    response = client.get(url, headers={"host": "localhost:9"})
    assert response.status_code != 400
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    assert client.post(url).status_code in (404, 405)


def test_the_cdn_hashes_are_those_of_the_pinned_package():
    package = json.loads((Path(__file__).resolve().parents[2] / "package.json").read_text())
    assert package["dependencies"]["maplibre-gl"] == maplibre.VERSION
    for part, name in maplibre.FILES.items():
        digest = hashlib.sha384((local_maplibre() / name).read_bytes()).digest()
        right = f"sha384-{base64.b64encode(digest).decode()}"
        assert maplibre.INTEGRITY[part] == right, f"{name} has the hash {right}"


def test_a_named_folder_must_hold_maplibre(sample, tmp_path, monkeypatch):
    monkeypatch.setenv(maplibre.FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(BadInput, match=r"has no maplibre-gl\.mjs"):
        client_for(sample)
    for name in maplibre.FILES.values():
        (tmp_path / name).write_text("// mine")
    assert client_for(sample).get("/maplibre/maplibre-gl.mjs").text == "// mine"


@pytest.mark.parametrize("passed_on", ["", "/maps/osm"])
def test_behind_a_proxy_every_link_starts_at_the_public_url(town, passed_on):
    town.configure('public_url = {map = "https://Maps.example/maps/osm/", dagster = "https://d.example/ops"}')
    town.load("n1 v1 Tshop=tea,name=A x0 y0")
    run(town.home, "refresh")
    town.rows("UPDATE change_set SET run_id = 'abc'")
    run(town.home, "reconcile")
    client = client_for(town.home, "http://127.0.0.1:3000")

    def get(path, host="maps.example"):
        return client.get(passed_on + path, headers={"host": host}, follow_redirects=False)

    pages = "".join(
        get(path).text for path in ("/", "/change-sets/1", "/features/node/1", "/health", "/search?q=A")
    )
    links = set(re.findall(r'(?:href|src|action)="(/[^"]*)"', pages))
    assert len(links) > 8 and all(link.startswith("/maps/osm/") for link in links)
    assert all(get(link.removeprefix("/maps/osm")).status_code in (200, 303) for link in links)
    assert 'href="https://d.example/ops/runs/abc"' in pages
    assert get("/search?q=n1").headers["location"] == "/maps/osm/features/node/1"
    assert get("/tiles.json").json()["tiles"] == ["https://Maps.example/maps/osm/tiles/{z}/{x}/{y}.pbf"]
    assert get("/", host="other.example").status_code == 400
