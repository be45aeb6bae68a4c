"""A MinIO server of the test's own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from osm_pipeline_tests.needs import missing

BUCKET, KEY_ID, SECRET = "maps", "key-of-the-test", "sesame-of-the-test"
_FROM_CI = Path(__file__).resolve().parents[1] / ".venv/minio/bin"


@contextmanager
def running_s3():
    """Gives the variables that lead obstore to it. With these, it asks nobody else for credentials."""
    minio = shutil.which("minio") or shutil.which("minio", path=_FROM_CI) or missing("the program minio")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data", BUCKET).mkdir(parents=True)
        settings = {
            **{"HOME": folder, "PATH": os.environ["PATH"]},
            **{"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET},
            **dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off"),
        }
        command = [minio, "server", "--quiet", "--address", address, f"{folder}/data"]
        with subprocess.Popen(command, env=settings) as server:
            try:
                _wait_for(server, f"http://{address}/minio/health/cluster")
                yield {
                    "AWS_ENDPOINT_URL": f"http://{address}",
                    "AWS_REGION": "us-east-1",
                    "AWS_EC2_METADATA_DISABLED": "true",
                    "AWS_ALLOW_HTTP": "true",
                    "AWS_ACCESS_KEY_ID": KEY_ID,
                    "AWS_SECRET_ACCESS_KEY": SECRET,
                    "NO_PROXY": "127.0.0.1",
                }
            finally:
                server.kill()


def _wait_for(server, url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=10):
            return
        time.sleep(0.05)
    raise AssertionError("MinIO did not start")
