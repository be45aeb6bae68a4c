import errno
import gzip
import hashlib
import os
import random

import pytest

from osm_pipeline._util.files import sha256_of
from osm_pipeline.errors import BadInput, DiskFull, FeedUnreachable
from osm_pipeline.sources.download import Obtained, obtain
from osm_pipeline.sources.replication.retry import FeedOptions
from osm_pipeline_tests.feed_server import ALWAYS, Fault

NAME = "town.osm.pbf"
OLD, NEW = (random.Random(seed).randbytes(200_000) for seed in (1, 2))
ONCE = FeedOptions(retries=0)
TWICE = FeedOptions(retries=1, backoff_seconds=0)


@pytest.fixture
def url(server, served):
    (served / NAME).write_bytes(OLD)
    os.utime(served / NAME, (1e9, 1e9))
    return f"{server.url}/{NAME}"


def break_off(server, url, cache, **fault):
    server.fail(NAME, Fault(cut_after=70_000, **fault))
    with pytest.raises(FeedUnreachable):
        obtain(url, cache, ONCE)


def ranges(server):
    return [request.headers["Range"] for request in server.requests]


def test_a_local_file_is_used_in_place(tmp_path, cache):
    file = tmp_path.resolve() / "é 1.osm"
    with pytest.raises(BadInput, match="does not exist"):
        obtain(str(file), cache, ONCE)
    file.write_bytes(OLD)
    assert {obtain(x, cache, ONCE) for x in (str(file), file.as_uri())} == {Obtained(file, str(file), False)}
    assert sha256_of(file) == hashlib.sha256(OLD).hexdigest()


def test_a_download_reports_progress_and_hides_secrets(url, cache):
    seen = []
    got = obtain(url.replace("://", "://me:pw@") + "?token=t", cache, ONCE, lambda *step: seen.append(step))
    assert (got.path.name, got.path.read_bytes(), got.source, got.downloaded) == (NAME, OLD, url, True)
    assert seen[0] < seen[-1] == (200_000, 200_000)


def test_no_such_url(url, cache):
    with pytest.raises(BadInput, match="404"):
        obtain(url + "x", cache, TWICE)


def test_a_login_page_is_no_extract(url, server, cache):
    server.fail(NAME, Fault(body=b"<!DOCTYPE html><html></html>"))
    with pytest.raises(FeedUnreachable, match="web page"):
        obtain(url, cache, ONCE)


def test_retries_last_while_the_download_advances(url, server, cache):
    server.fail(NAME, Fault(cut_after=60_000), times=3)
    assert obtain(url, cache, TWICE).path.read_bytes() == OLD
    assert ranges(server) == [None, "bytes=60000-", "bytes=120000-", "bytes=180000-"]


def test_retries_end_when_it_does_not(url, server, cache):
    server.fail(NAME, Fault(cut_after=60_000, ignore=("Range",)), times=ALWAYS)
    with pytest.raises(FeedUnreachable):
        obtain(url, cache, TWICE)


@pytest.mark.parametrize(
    ("headers", "asked"),
    [({}, "bytes=70000-"), ({"ETag": None}, "bytes=70000-"), ({"ETag": None, "Last-Modified": None}, None)],
)
def test_a_later_run_resumes_if_the_version_is_known(url, server, cache, headers, asked):
    break_off(server, url, cache, headers=headers)
    server.fail(NAME, Fault(headers=headers))
    assert obtain(url, cache, ONCE).path.read_bytes() == OLD
    assert ranges(server) == [None, asked]


@pytest.mark.parametrize("ignore", [(), ("If-Range",), ("Range",)])
@pytest.mark.parametrize("size", [200_000, 1000])
def test_two_versions_are_never_spliced(url, server, served, cache, ignore, size):
    break_off(server, url, cache)
    (served / NAME).write_bytes(NEW[:size])
    server.fail(NAME, Fault(ignore=ignore))
    assert obtain(url, cache, ONCE).path.read_bytes() == NEW[:size]


def test_a_finished_download_is_reused_until_the_file_changes(url, server, served, cache):
    obtain(url, cache, ONCE)
    server.fail(NAME, Fault(cut_after=0))
    assert obtain(url, cache, ONCE).path.read_bytes() == OLD
    (served / NAME).write_bytes(NEW)
    assert obtain(url, cache, ONCE).path.read_bytes() == NEW


def test_content_encoding_is_undone(url, server, cache):
    server.fail(NAME, Fault(body=gzip.compress(OLD), headers={"Content-Encoding": "gzip"}))
    assert obtain(url, cache, ONCE).path.read_bytes() == OLD


def test_a_full_disk_keeps_what_has_arrived(url, server, cache):
    def out_of_space(done, total):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(DiskFull):
        obtain(url, cache, TWICE, out_of_space)
    assert obtain(url, cache, ONCE).path.read_bytes() == OLD
    assert ranges(server)[1] is not None
