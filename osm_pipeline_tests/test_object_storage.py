"""Exports and backups against a real S3 server."""

import io
import os
import random
import re
import shlex
import socket
import socketserver
import tarfile
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from obstore.store import S3Store

from osm_pipeline import Pipeline, build_definitions
from osm_pipeline._util.object_storage import path_or_url
from osm_pipeline.config.home import Home
from osm_pipeline.errors import TryLater
from osm_pipeline.export.output_file import writing
from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.export.homes import publish
from osm_pipeline_tests.s3 import BUCKET, KEY_ID, SECRET, running_s3
from osm_pipeline_tests.town import everything_in

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]
ROOT = f"s3://{BUCKET}"


@pytest.fixture(scope="module")
def server():
    with running_s3() as variables:
        yield variables


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (temporary := tmp_path / "temporary").mkdir()
    for name, value in {**server, "TMPDIR": str(temporary)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.chdir(temporary)
    yield (store := S3Store(BUCKET))
    for key in keys(store):
        store.delete(key)


@pytest.fixture
def home(town):
    town.configure("tiles.enabled = false")
    town.load("n1 v1 x1 y1 Thighway=stop,name=Old")
    return publish(town.home)


def keys(bucket):
    return sorted(each["path"] for each in bucket.list().collect())


def content(bucket, key):
    return bytes(bucket.get(key).bytes())


@contextmanager
def line_that_breaks(monkeypatch, after_bytes):
    """Relays to the server until so much has been sent. Gives the event that it then sets."""
    address, broken, sent = urlsplit(os.environ["AWS_ENDPOINT_URL"]), threading.Event(), []

    def relay(source, target, limit):
        with suppress(OSError):
            while (data := source.recv(4096)) and not broken.is_set():
                sent.append(len(data) if limit else 0)
                if sum(sent) > after_bytes:
                    broken.set()
                    break
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address.hostname, address.port)) as upstream:
                threading.Thread(target=relay, args=(upstream, self.request, False), daemon=True).start()
                relay(self.request, upstream, True)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as line, monkeypatch.context() as patch:
        line.daemon_threads = True
        threading.Thread(target=line.serve_forever, args=[0.01], daemon=True).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{line.server_address[1]}")
        yield broken
        line.shutdown()


def test_an_object_gets_what_a_file_gets(home, bucket, tmp_path):
    for kind, name, *options in (("geoparquet", "à b#%20.parquet"), ("expiry", "empty.txt", "--since", 1)):
        assert f"{ROOT}/new/{name}" in run(home, "export", kind, f"{ROOT}/new/{name}", *options).output
        run(home, "export", kind, tmp_path / name, *options)
        assert content(bucket, f"new/{name}") == (tmp_path / name).read_bytes()
    assert "names no object" in run(home, "export", "geoparquet", f"{ROOT}/new/", code=2).stderr
    run(home, "export", "geoparquet", f"{ROOT}/x.parquet", "--sequence", 9, code=3)
    assert len(keys(bucket)) == 2 and list(Path.cwd().iterdir()) == []


def test_an_upload_of_several_parts_is_whole_or_absent(home, bucket, monkeypatch):
    data = random.Random(1).randbytes(9 << 20)
    with writing(home, f"{ROOT}/large") as file:
        file.write_bytes(data)
    with (
        line_that_breaks(monkeypatch, len(data) - 100_000),
        pytest.raises(TryLater, match="no usable answer"),
        writing(home, f"{ROOT}/large") as file,
    ):
        file.write_bytes(data[::-1])
    with path_or_url(f"{ROOT}/large").open() as file:
        assert file.read() == data


def test_a_killed_backup_leaves_the_earlier_one_and_is_cleared_away(town, home, bucket, monkeypatch):
    run(home, "backup", f"{ROOT}/today.tar")
    earlier = content(bucket, "today.tar")
    town.apply("n1 v2 x1 y1 Thighway=stop")
    with (
        line_that_breaks(monkeypatch, len(earlier) // 2) as broken,
        start(home, "backup", f"{ROOT}/today.tar"),
    ):
        assert broken.wait(120)
    assert keys(bucket) == ["today.tar"] and content(bucket, "today.tar") == earlier
    (leftover,) = home.path.glob("backups/*")
    assert leftover in Pipeline(home.path).redact("n1", version=[1], actor="me").backups
    assert "Backed up sequence 1" in run(home, "backup", f"{ROOT}/today.tar").output
    assert list(home.path.glob("backups/*")) == []


def test_a_restore_brings_back_the_store_and_its_secrets(home, bucket, tmp_path):
    home.pseudonym_file.touch(0o600)
    made = Pipeline(home.path).backup(f"{ROOT}/osm/today")
    other = Home(tmp_path / "other")
    run(other, "restore", made.path, "--no-refresh")
    assert everything_in(other)["main.fact_feature"] == everything_in(home)["main.fact_feature"] != []
    assert other.settings_file.read_text() == home.settings_file.read_text()
    assert other.pseudonym_file.stat().st_mode & 0o777 == 0o600
    with tarfile.open(fileobj=io.BytesIO(content(bucket, "osm/today"))) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    run(Home(tmp_path / "third"), "restore", tmp_path / "unpacked", "--no-refresh")


def test_a_damaged_object_is_not_restored(home, bucket):
    run(home, "backup", f"{ROOT}/today")
    whole, before = content(bucket, "today"), home.store_file.read_bytes()
    for damaged in (whole[:20_000] + b"?" + whole[20_001:], whole[:-200_000], whole[:600], b"", b"text"):
        bucket.put("today", damaged)
        assert re.search("damaged|no backup", run(home, "restore", f"{ROOT}/today", "--force", code=3).stderr)
    assert home.store_file.read_bytes() == before


def test_only_this_stores_backups_are_replaced_or_removed(town, home, bucket):
    run(home, "backup", f"{ROOT}/first")
    store_id = town.rows("SELECT store_id FROM internal.store")[0][0].encode()
    strangers = {
        "daily/20200101T000000.000000Z.tar": content(bucket, "first").replace(store_id, store_id[::-1]),
        "daily/notes": b"mine",
    }
    for key, data in strangers.items():
        bucket.put(key, data)
        assert "not an earlier backup" in run(home, "backup", f"{ROOT}/{key}", code=3).stderr
    assert "--keep" in run(home, "backup", f"{ROOT}/daily", code=3).stderr
    made = [Pipeline(home.path).backup(f"{ROOT}/daily/", keep=2).path for _ in range(3)]
    assert {f"{ROOT}/{key}" for key in keys(bucket) if key not in (*strangers, "first")} == set(made[1:])
    assert {key: content(bucket, key) for key in strangers} == strangers
    assert made[-1] in run(home, "restore", f"{ROOT}/daily", code=3).stderr
    town.apply("n1 v2 x1 y1 Thighway=stop")
    printed = run(home, "redact", "n1", "--version", 1, "--actor", "me").output
    assert f"may still hold it:\n  {ROOT}/daily/\n  {ROOT}/first\n" in printed


@pytest.mark.parametrize(
    ("url", "variables", "cause"),
    [
        ("s3://absent/x", {}, "NoSuchBucket"),
        (f"{ROOT}/x", {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-no-more"}, "HTTP 403"),
        (f"{ROOT}/x", {"AWS_ALLOW_HTTP": "false"}, "AWS_ALLOW_HTTP"),
    ],
)
def test_a_refusal_is_explained_without_the_key(home, bucket, monkeypatch, url, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for command in (("export", "expiry"), ("backup",), ("restore",)):
        printed = run(home, *command, url, code=3).output
        assert cause in printed and KEY_ID not in printed and SECRET not in printed


def test_the_scheduled_backup_goes_to_the_bucket(town, home, bucket):
    town.configure(f'tiles.enabled = false\nbackup.folder = "{ROOT}/daily"')
    assert build_definitions(home.path).resolve_job_def("backup_job").execute_in_process().success
    assert [key.partition("/")[0] for key in keys(bucket)] == ["daily"]


def test_the_manuals_examples(home, bucket):
    pages = (Path(__file__).parents[1] / "docs" / name for name in ("exports.md", "recovery.md"))
    commands = [
        each for page in pages for each in re.findall(r"^osm-pipeline (.*s3://.*)", page.read_text(), re.M)
    ]
    assert {each.split()[0] for each in commands} == {"export", "backup", "restore"}
    for command in commands:
        run(home, *shlex.split(command))
