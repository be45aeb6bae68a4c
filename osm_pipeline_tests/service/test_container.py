"""The commands of the Dockerfile and the Compose file, run in the test's own namespaces, with no engine."""

import ctypes
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests
import yaml
from filelock import FileLock

from osm_pipeline.config.home import HOME_VARIABLE
from osm_pipeline.orchestration.private_api import DAEMON_MODULE
from osm_pipeline_tests import needs
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, shop
from osm_pipeline_tests.service.running import wait_until
from osm_pipeline_tests.town import announce
from osm_pipeline_tests.web.scraping import samples_in, stage_counts

ROOT = Path(__file__).parents[2]
LINES = [line.split(" ", 1) for line in (ROOT / "Dockerfile").read_text().splitlines() if line[:1].isupper()]
IMAGE = dict(LINES)
(SERVICE,) = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].values()
OUTSIDE = "198.51.100.1"  # the container's address, as others see it


def compose_command(extract):
    return shlex.split(SERVICE["command"].replace("${EXTRACT:-}", extract))


def test_the_files_fit_the_project_and_each_other():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    copied = {name for verb, rest in LINES if verb == "COPY" for name in rest.split()[:-1]}
    assert copied == set(re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert {project["readme"], *project["license-files"]} < copied < {each.name for each in ROOT.iterdir()}
    assert set(re.search(r"/src\[(.*)]", IMAGE["RUN"])[1].split(",")) < set(project["optional-dependencies"])
    assert compose_command("") == json.loads(IMAGE["CMD"])
    assert IMAGE["ENV"] == f"{HOME_VARIABLE}={IMAGE['VOLUME']}"
    assert SERVICE["volumes"] == [f"home:{IMAGE['VOLUME']}"]
    assert [each.rpartition(":")[2] for each in SERVICE["ports"]] == [IMAGE["EXPOSE"]]


@contextmanager
def container(folder, arguments):
    """Yields the process that waits for it, process 1, and a function that makes calls within its network."""
    if os.geteuid():
        needs.missing("the right to make namespaces")
    user, group = IMAGE["USER"].split(":")
    ip, unshare = needs.program("ip"), needs.program("unshare")
    network = f'{ip} link set lo up && {ip} address add {OUTSIDE}/32 dev lo && exec "$@"'
    command = [
        *(unshare, "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", network, "-"),
        *(unshare, "--map-user", user, "--map-group", group),  # it has no privileges, and owns our files
        *json.loads(IMAGE["ENTRYPOINT"]),
        *arguments,
    ]
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    environment = {"PATH": path, "HOME": str(folder), HOME_VARIABLE: str(folder / "home")}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, cwd="/", stdout=log, stderr=log) as outer,
        ThreadPoolExecutor(1) as thread,  # a thread has a network namespace of its own
    ):
        try:
            (first,) = wait_until(psutil.Process(outer.pid).children, log=folder / "log")
            with Path(f"/proc/{outer.pid}/ns/net").open() as namespace:
                assert thread.submit(ctypes.CDLL(None).setns, namespace.fileno(), 0).result() == 0
            yield outer, first, lambda call, *given, **named: thread.submit(call, *given, **named).result()
        finally:
            outer.kill()


@pytest.mark.slow
def test_it_loads_follows_reports_and_stops_as_process_1(town):
    with ExitStack() as stack:
        town.configure(f"{NO_PRODUCTS}store.lock_wait_seconds = 600\nproducts.all.sql = 'FROM fact_feature'")
        announce(town.feed, 0, [])
        command = compose_command(f"{town.extract(shop(1))} --feed {town.feed}")
        long_load = stack.enter_context(FileLock(town.home.path / "locks" / "writer.lock"))
        outer, first, inside = stack.enter_context(container(town.folder, command))
        session = stack.enter_context(requests.Session())
        session.trust_env = False

        def get(path, port=IMAGE["EXPOSE"], address=OUTSIDE, **headers):
            return inside(session.get, f"http://{address}:{port}{path}", headers=headers, timeout=120)

        def is_healthy():
            _, *arguments = json.loads(IMAGE["HEALTHCHECK"].partition(" CMD ")[2])
            return inside(subprocess.run, [sys.executable, *arguments], capture_output=True).returncode == 0

        def wait_for(condition):
            wait_until(lambda: outer.poll() is not None or condition(), log=town.folder / "log")
            assert outer.poll() is None, (town.folder / "log").read_text()

        def scrape():
            return samples_in(get("/metrics", host="osm-pipeline:3001"))

        wait_for(is_healthy)
        assert scrape()["loaded"] == 0
        assert re.search(r"CapEff:\s0+\n", Path(f"/proc/{first.pid}/status").read_text())
        long_load.release()
        town.announce(shop(2))
        wait_for(lambda: scrape().get("published_sequence") == 1 and "poll_timestamp_seconds" in scrape())
        assert stage_counts(scrape()) == {"fetch": 1, "parse": 1, "apply": 1, "all": 2, "publish": 2}
        town.pipeline.hold()
        town.announce(shop(3))
        wait_for(lambda: (scrape()["holds"], scrape()["lag_sequences"]) == (1, 1))

        wait_for(lambda: "Stop with" in (town.folder / "log").read_text())
        assert sorted(listeners_beside(first)) == [("0.0.0.0", 3001), ("127.0.0.1", 3000)]
        assert ":3000/runs/" in get("/change-sets/2", address="127.0.0.1").text
        assert ":3000" not in get("/change-sets/2").text

        def kill(word):
            for each in first.children(recursive=True):
                with suppress(psutil.Error):
                    if word in each.cmdline() and each.ppid() != first.pid:
                        each.kill()

        def has_failed_after_kills():
            kill(DAEMON_MODULE)
            return not is_healthy() and "nothing follows the feed" in get("/healthz").text

        kill("grpc")  # the code server's own child, which evaluates the sensors
        town.pipeline.resume()
        wait_for(lambda: scrape()["published_sequence"] == 2 and is_healthy())
        assert stage_counts(scrape())["apply"] == 2
        wait_for(has_failed_after_kills)
        first.terminate()
        assert outer.wait(120) == 0
        said = (town.folder / "log").read_text()
        assert said.splitlines()[-1].startswith("Stopping.") and "dagster.yaml has changed" not in said


def listeners_beside(process):
    """Those of its whole network namespace."""
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{process.pid}/net/{table}").read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            if state == "0A":
                address, port = local.split(":")
                yield ".".join(map(str, bytes.fromhex(address)[::-1])), int(port, 16)
