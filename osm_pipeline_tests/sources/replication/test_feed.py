import gzip
import hashlib
import logging
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from osm_pipeline._util.version import VERSION
from osm_pipeline.errors import BadInput, DiffsExpired, FeedUnreachable, SequenceGap
from osm_pipeline.sources.replication.diff_cache import prune_cache
from osm_pipeline.sources.replication.feed import feed_name, open_feed
from osm_pipeline.sources.replication.retry import FeedOptions, RetryAfter
from osm_pipeline.sources.replication.sequence_search import find_sequence
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline_tests.feed_server import ALWAYS, Fault, feed_path, state_text, time_of, write_feed

QUICK = FeedOptions(timeout_seconds=10, retries=3, backoff_seconds=0)
GOOD = gzip.compress(b'<?xml version="1.0"?>\n<osmChange version="0.6"></osmChange>')
PAGE = b"<!DOCTYPE html><html>Please sign in</html>"


@pytest.fixture(autouse=True)
def twelve_diffs(served):
    write_feed(served, range(1, 13))


@pytest.fixture
def remote(server, cache):
    return open_feed(server.url, cache, QUICK)


@pytest.fixture(params=["folder", "server", "server that says 403 for 404"])
def feed(request, served, cache):
    if request.param == "folder":
        return open_feed(str(served), cache, QUICK)
    request.getfixturevalue("server").missing_status = 404 if request.param == "server" else 403
    return request.getfixturevalue("remote")


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def remove(folder, sequences, suffixes=(".osc.gz", ".state.txt")):
    for sequence in sequences:
        for suffix in suffixes:
            (folder / feed_path(sequence, suffix)).unlink()


@pytest.mark.parametrize("ending", ["", "/", "/state.txt", "/?token=t", "/state.txt?token=t#top"])
def test_a_url_has_one_name(ending):
    assert feed_name(f"HTTPS://me:pw@Feed.invalid:443/Day{ending}") == "https://feed.invalid/Day"


def test_a_folder_has_one_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path.resolve() / "é d"
    assert {feed_name(x) for x in ("é d/", "./é d/state.txt", folder.as_uri())} == {str(folder)}


def test_head_state_and_diff(feed, served):
    content = (served / feed_path(3)).read_bytes()
    diff = feed.fetch(3)
    assert feed.head() == FeedState(12, time_of(12))
    assert (feed.state(3), feed.state(13)) == (FeedState(3, time_of(3)), None)
    assert (diff.path.read_bytes(), diff.sha256) == (content, hashlib.sha256(content).hexdigest())
    assert (diff.source, diff.timestamp) == (f"{feed.name}/000/000/003.osc.gz", time_of(3))
    feed.forget(3)
    assert (served / feed_path(3)).exists()


def test_a_diff_without_a_state_file_has_no_time(feed, served):
    remove(served, [3], [".state.txt"])
    assert feed.fetch(3).timestamp is None


def test_a_folder_feed_imports_nothing_heavy(served):
    script = (
        "import sys; from osm_pipeline.sources import download;"
        "from osm_pipeline.sources.replication import credentials, feed, sequence_search;"
        "feed.open_feed(sys.argv[1], None, feed.FeedOptions()).head();"
        "sys.exit(bool({'requests', 'osmium', 'pyarrow', 'duckdb', 'numpy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, served], check=True)


def test_a_missing_folder_is_a_passing_failure(tmp_path, cache):
    with pytest.raises(FeedUnreachable, match="does not exist"):
        open_feed(str(tmp_path / "unmounted"), cache, QUICK).state(1)


@pytest.mark.parametrize(
    "text",
    ["", "sequenceNumber=1", state_text(12)[:-9], "timestamp=2020-01-01T00:12:00Z\nsequenceNumber=1", "<p>"],
)
def test_a_half_written_head_is_a_passing_failure(feed, served, text):
    (served / "state.txt").write_text(text)
    with pytest.raises(FeedUnreachable, match=r"state\.txt"):
        feed.head()


def test_a_head_without_its_last_newline_is_accepted(feed, served):
    (served / "state.txt").write_text("timestamp=2020-01-01T00:12:00Z\nsequenceNumber=12")
    assert feed.head().sequence == 12


@pytest.mark.parametrize(
    ("gone", "wanted", "error", "words"),
    [
        ([12], 12, FeedUnreachable, "announces sequence 12"),
        ([11, 12], 11, FeedUnreachable, "announces sequence 11"),
        ([], 13, FeedUnreachable, "ends at sequence 12"),
        ([5], 5, SequenceGap, "5 is missing, though 6"),
        ([4, 5, 6], 5, SequenceGap, "5 is missing, though 7"),
        (range(1, 8), 2, DiffsExpired, "newer extract"),
        (range(1, 8), 7, DiffsExpired, "newer extract"),
    ],
)
def test_what_a_missing_diff_means(feed, served, gone, wanted, error, words):
    remove(served, gone)
    with pytest.raises(error, match=words):
        feed.fetch(wanted)


def test_a_first_diff_announced_long_ago_is_a_gap(feed, served):
    remove(served, [1], [".osc.gz"])
    with pytest.raises(SequenceGap, match="1 is missing, though 2"):
        feed.fetch(1)


def test_a_diff_announced_just_now_is_late_not_lost(feed, served):
    remove(served, [11], [".osc.gz"])
    (served / feed_path(11, ".state.txt")).write_text(state_text(11, datetime.now(UTC)))
    with pytest.raises(FeedUnreachable):
        feed.fetch(11)


# The ids are lengths, because gzip's bytes hold the time and every worker must collect the same ids.
@pytest.mark.parametrize("content", [b"", GOOD[:1], GOOD[:-4], GOOD[:20] + bytes(99), bytes(99)], ids=len)
def test_a_half_written_diff_in_a_folder_is_late_only_while_it_is_new(served, cache, content):
    feed = open_feed(str(served), cache, FeedOptions(retries=0))
    for sequence in (10, 11, 12):
        (served / feed_path(sequence)).write_bytes(content)
    (served / feed_path(11, ".state.txt")).write_text(state_text(11, datetime.now(UTC)))
    assert feed.fetch(10).path.read_bytes() == content
    for sequence in (11, 12) if content else (11,):
        with pytest.raises(FeedUnreachable, match="half written"):
            feed.fetch(sequence)


@pytest.mark.parametrize(
    "fault",
    [
        Fault(status=403),
        Fault(status=404),
        Fault(status=429),
        Fault(status=503),
        Fault(hang_up=True),
        Fault(cut_after=20),
        Fault(body=b""),
        Fault(body=PAGE),
        Fault(body=GOOD[:-4]),
        Fault(body=gzip.compress(PAGE)),
    ],
)
def test_faults_are_retried_and_never_cached(remote, server, served, cache, fault):
    server.fail(feed_path(12), fault, times=6)
    with pytest.raises(FeedUnreachable, match="12"):
        remote.fetch(12)
    assert (server.count(feed_path(12)), files_in(cache)) == (4, [])
    assert remote.fetch(12).path.read_bytes() == (served / feed_path(12)).read_bytes()


def test_a_silent_server_times_out(server, cache):
    server.fail("state.txt", Fault(stall=True))
    with pytest.raises(FeedUnreachable, match="did not answer"):
        open_feed(server.url, cache, replace(QUICK, timeout_seconds=0.05, retries=0)).head()


def test_a_refused_connection_gets_few_retries_with_backoff(cache, caplog):
    with socket.socket() as not_listening, caplog.at_level(logging.INFO):
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(FeedUnreachable, match="Cannot connect"):
            open_feed(url, cache, FeedOptions(backoff_seconds=0.01)).head()
    assert [message.rpartition(" in ")[2] for message in caplog.messages] == ["0.01 s.", "0.02 s."]


def test_retry_after_is_honoured(remote, server, caplog):
    server.fail("state.txt", Fault(status=429, headers={"Retry-After": "1"}))
    with caplog.at_level(logging.INFO):
        assert remote.head().sequence == 12
    assert "again in 1 s" in caplog.text


@pytest.mark.parametrize("value", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_long_retry_after_ends_the_attempt(remote, server, value):
    server.fail("state.txt", Fault(status=503, headers={"Retry-After": value}))
    with pytest.raises(FeedUnreachable, match="as the server asks"):
        remote.head()


@pytest.mark.parametrize("status", [401, 403])
def test_denied_access_is_not_retried(remote, server, status):
    server.fail("state.txt", Fault(status=status))
    with pytest.raises(FeedUnreachable, match="credentials"):
        remote.head()


def test_a_denied_login_is_not_taken_for_a_missing_file(remote, server):
    for path in ("state.txt", feed_path(3), feed_path(3, ".state.txt")):
        server.fail(path, Fault(status=403), times=ALWAYS)
    for ask in (remote.state, remote.has_diff, remote.fetch):
        with pytest.raises(FeedUnreachable, match="access was denied"):
            ask(3)


def test_a_server_that_shows_only_its_head_is_not_taken_for_expired(remote, server, served):
    server.missing_status = 403
    remove(served, range(1, 13))
    with pytest.raises(FeedUnreachable, match="credentials"):
        remote.fetch(3)
    with pytest.raises(FeedUnreachable, match="credentials"):
        find_sequence(remote, time_of(3))


@pytest.mark.parametrize(
    ("path", "status", "value", "seconds"),
    [
        ("state.txt", 429, "30", 30),
        (feed_path(3), 403, "86400", 86400),
        (feed_path(3), 503, "9" * 400, 100 * 365 * 86400),
        (feed_path(3, ".state.txt"), 503, None, 7200),
    ],
)
def test_a_retry_after_binds_other_clients_too(server, cache, path, status, value, seconds):
    value = value or formatdate(time.time() + seconds, usegmt=True)
    server.fail(path, Fault(status=status, headers={"Retry-After": value}))
    noted = RetryAfter(cache / "noted")
    one, other = (open_feed(server.url, cache, FeedOptions(retries=0), noted) for _ in range(2))
    with pytest.raises(FeedUnreachable, match="as the server asks"):
        one.head() if path == "state.txt" else one.fetch(3)
    assert noted.seconds_left() == pytest.approx(seconds, abs=20)
    server.requests.clear()
    with pytest.raises(FeedUnreachable, match="no requests until"):
        other.head()
    assert server.requests == []


def test_redirects_and_user_agent(server, cache):
    server.fail("old/state.txt", Fault(status=301, headers={"Location": "/state.txt"}))
    assert open_feed(f"{server.url}/old/", cache, QUICK).head().sequence == 12
    assert {request.headers["User-Agent"] for request in server.requests} == {f"osm-pipeline/{VERSION}"}


def test_a_redirect_loop_ends(remote, server):
    server.fail("state.txt", Fault(status=302, headers={"Location": "/state.txt"}), times=ALWAYS)
    with pytest.raises(FeedUnreachable, match="loop"):
        remote.head()


def test_proxy_variables_are_honoured(server, cache, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert open_feed(url, cache, QUICK).head().sequence == 12


@pytest.mark.parametrize("body", [GOOD, gzip.compress(GOOD)], ids=["mislabelled", "packed twice"])
def test_content_encoding_on_a_gz_file(remote, server, body):
    server.fail(feed_path(3), Fault(body=body, headers={"Content-Encoding": "gzip"}))
    assert remote.fetch(3).path.read_bytes() == GOOD


def test_an_oversized_diff_is_refused(server, cache):
    server.fail(feed_path(3), Fault(body=gzip.compress(b"<osmChange>" + b" " * 3_000_000)))
    with pytest.raises(BadInput, match="limit of 2 MB"):
        open_feed(server.url, cache, replace(QUICK, max_unpacked_bytes=2 << 20)).fetch(3)
    assert files_in(cache) == []


def test_a_cached_diff_is_reused_until_forgotten_or_damaged(remote, server):
    assert remote.fetch(3) == remote.fetch(3)
    assert server.count(feed_path(3)) == 1
    remote.forget(3)
    diff = remote.fetch(3)
    diff.path.write_bytes(b"damaged")
    assert remote.fetch(3) == diff
    assert server.count(feed_path(3)) == 3


def test_feeds_do_not_share_cached_diffs(remote, server, cache):
    server.fail(f"other/{feed_path(3)}", Fault(body=GOOD))
    assert remote.fetch(3).sha256 != open_feed(f"{server.url}/other", cache, QUICK).fetch(3).sha256


def test_reading_ahead_and_pruning(remote, cache):
    with ThreadPoolExecutor(1) as ahead:
        diffs = ahead.map(remote.fetch, range(1, 13))
        assert [remote.state(n).timestamp for n in range(1, 13)] == [diff.timestamp for diff in diffs]
    assert prune_cache(cache, keep=2) == 10
    assert files_in(cache) == [f"0000000{n}.{end}" for n in (11, 12) for end in ("label", "osc.gz")]
