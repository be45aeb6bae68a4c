"""Installs the package in a clean environment outside the checkout, and runs it as a user would.

It installs a wheel built here or, with --git, the checkout's last commit by its git URL.
"""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import osmium
import psutil
import pyogrio
import pytest
from obstore.store import S3Store

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from osm_pipeline_tests.postgres import query, running_postgres  # noqa: E402
from osm_pipeline_tests.s3 import BUCKET, running_s3  # noqa: E402

EXTRAS = ("object-storage", "postgis", "delta")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(url: str, service: subprocess.Popen[bytes]) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 180
    while service.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(url, timeout=10).close()
            return
        except OSError:
            time.sleep(0.5)
    raise SystemExit(f"{url} never answered")


def try_extras(folder: Path, s3: dict[str, str], database: str) -> None:
    """First without the extras, and then with what the errors say to install."""

    def run(command: str) -> subprocess.CompletedProcess[str]:
        words = [folder / "env/bin/osm-pipeline", *command.split(), "--home", "town"]
        return subprocess.run(words, cwd=folder, stderr=subprocess.PIPE, text=True)

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(s3)
    commands = (
        f"export osc s3://{BUCKET}/town.osc --since 1",
        f"sync {database}",
        f"sync --delta s3://{BUCKET}/lake --name town",
    )
    install = [folder / "env/bin/pip", "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt"]
    for extra, command in zip(EXTRAS, commands, strict=True):
        done = run(command)
        assert done.returncode == 2 and f"needs the extra `{extra}`" in done.stderr, done
        packages = shlex.split(done.stderr.partition("`pip install ")[2].partition("`")[0])
        subprocess.run([*install, *packages], cwd=folder, check=True)
    for command in (*commands, "export geopackage town.gpkg", "export pbf town.osm.pbf"):
        done = run(command)
        assert done.returncode == 0, done

    (folder / "town.osc").write_bytes(S3Store(BUCKET).get("town.osc").bytes())
    assert any(each.deleted for each in osmium.FileProcessor(folder / "town.osc"))
    ways = osmium.FileProcessor(folder / "town.osm.pbf", osmium.osm.WAY)
    buildings = pyogrio.read_arrow(folder / "town.gpkg", "building_polygon")[1].to_pylist()
    synced = query(
        database, "SELECT osm_id FROM osm.fact_feature WHERE osm_type = 'way' AND tags ? 'building'"
    )
    assert (
        {way.id for way in ways if "building" in way.tags}
        == {row["osm_id"] for row in buildings if row["osm_type"] == "way"}
        == {osm_id for (osm_id,) in synced}
        != set()
    )


def main(folder: Path) -> None:
    def run(*command: object) -> None:
        subprocess.run([*map(str, command)], cwd=folder, check=True)

    package = f"git+{ROOT.as_uri()}"
    if "--git" not in sys.argv:
        run(sys.executable, "-m", "build", "--quiet", "--outdir", "dist", ROOT)
        (package,) = map(str, folder.glob("dist/*.whl"))
    run(sys.executable, "-m", "venv", "env")
    run(folder / "env/bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt", package)
    program = folder / "env/bin/osm-pipeline"
    run(program, "demo", "--headless", "--home", "town")
    run(program, "reconcile", "--deep", "--home", "town")
    for preset in (ROOT / "osm_pipeline/presets").iterdir():
        run(program, "init", "--preset", preset.name, "--home", "other")
        shipped, own = (
            {*map(Path.read_bytes, each.glob("*.*"))}
            for each in (folder / "other/presets" / preset.name, preset)
        )
        assert shipped == own, preset

    dagster, map_ = free_port(), free_port()
    command = [program, "up", "--home", "town", "--port", str(dagster), "--map-port", str(map_)]
    with subprocess.Popen(command, cwd=folder) as service:
        try:
            try:  # while the service starts
                with running_s3() as s3, running_postgres() as database:
                    try_extras(folder, s3, database)
            except pytest.skip.Exception as reason:
                print(f"The extras were not tried: {reason}")
            wait_for(f"http://127.0.0.1:{dagster}/server_info", service)
            wait_for(f"http://127.0.0.1:{map_}/change-sets/2", service)
            children = psutil.Process(service.pid).children(recursive=True)
        finally:
            service.send_signal(signal.SIGTERM)
    if service.returncode or psutil.wait_procs(children, timeout=10)[1]:
        raise SystemExit("`up` did not stop cleanly")
    print("The installed package works.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
