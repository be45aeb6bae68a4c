"""Installs the package in a clean environment outside the checkout, and runs it as a user would.

It installs a wheel built here or, with --git, the checkout's last commit by its git URL.
"""

import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]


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
    run(program, "init", "--home", "other")

    dagster, map_ = free_port(), free_port()
    command = [program, "up", "--home", "town", "--port", str(dagster), "--map-port", str(map_)]
    with subprocess.Popen(command, cwd=folder) as service:
        try:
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
