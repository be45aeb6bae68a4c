import base64
import logging
from dataclasses import replace

import pytest

from osm_pipeline.errors import BadInput, FeedUnreachable
from osm_pipeline.sources.download import obtain
from osm_pipeline.sources.replication.credentials import recall, remember
from osm_pipeline.sources.replication.feed import feed_name, open_feed
from osm_pipeline.sources.replication.retry import FeedOptions
from osm_pipeline_tests.feed_server import Fault, feed_path, write_feed

QUICK = FeedOptions(retries=1, backoff_seconds=0)


@pytest.fixture(autouse=True)
def one_diff(served):
    write_feed(served, [1])


def with_secrets(url):
    return url.replace("://", "://me:SECRET%2Fpw@") + "/?token=SECRET"


def login_of(request):
    return base64.b64decode(request.headers["Authorization"].removeprefix("Basic "))


def test_secrets_reach_the_server_and_nothing_else(server, cache, caplog):
    with caplog.at_level(logging.DEBUG):
        diff = open_feed(with_secrets(server.url), cache, QUICK).fetch(1)
    assert {(login_of(r), r.query) for r in server.requests} == {(b"me:SECRET/pw", "token=SECRET")}
    assert feed_path(1) in caplog.text
    assert "SECRET" not in f"{diff} {caplog.text}"


@pytest.mark.parametrize("fault", [Fault(status=500), Fault(hang_up=True), Fault(cut_after=3)])
def test_failures_hold_no_secret(server, cache, caplog, fault):
    server.fail("state.txt", fault, times=2)
    with caplog.at_level(logging.DEBUG), pytest.raises(FeedUnreachable) as caught:
        open_feed(with_secrets(server.url), cache, QUICK).head()
    assert "SECRET" not in f"{caught.value} {caplog.text}"
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)


@pytest.mark.parametrize("url", ["https://me:SECRET/x@feed.invalid/", "ftp://me:SECRET@feed.invalid/"])
def test_an_unusable_url_is_not_quoted(url):
    with pytest.raises(BadInput) as caught:
        feed_name(url)
    assert "SECRET" not in f"{caught.value} {caught.value.__context__}"


def test_netrc(server, cache, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password pw\n")
    open_feed(server.url, cache, QUICK).head()
    assert login_of(server.requests[0]) == b"me:pw"


@pytest.mark.parametrize(
    "text",
    [
        "login=abc; Path=/; HttpOnly\n",
        "# Netscape HTTP Cookie File\n#HttpOnly_127.0.0.1\tFALSE\t/\tFALSE\t0\tlogin\tabc\n"
        "other.invalid\tFALSE\t/\tFALSE\t0\tforeign\txyz\n",
        "\ufeff127.0.0.1\tTRUE\t/\tFALSE\t1\tlogin\tabc\r\n",
        "# Renewed daily\nlogin=abc\n",
    ],
)
def test_cookie_files(server, cache, tmp_path, text):
    feed = open_feed(server.url, cache, replace(QUICK, cookie_file=tmp_path / "cookies"))
    with pytest.raises(BadInput, match="cookie file"):
        feed.head()
    (tmp_path / "cookies").write_text(text)
    feed.head()
    assert server.requests[0].headers["Cookie"] == "login=abc"


@pytest.mark.parametrize(
    ("page", "answer"),
    [
        ("oauth2/authorize", Fault(body=b"<html>Log in</html>")),
        ("login", Fault(status=404)),
        ("login", Fault(hang_up=True)),
        ("welcome", Fault(body=b"<html>Log in</html>", headers={"Content-Type": "text/html"})),
    ],
)
def test_an_expired_cookie_is_named(server, cache, tmp_path, page, answer):
    (tmp_path / "cookies").write_text("login=SECRET")
    options = replace(QUICK, cookie_file=tmp_path / "cookies")
    feed = open_feed(server.url, cache, options)
    for path, ask in {
        "state.txt": feed.head,
        feed_path(1): lambda: feed.fetch(1),
        "town.osm.pbf": lambda: obtain(f"{server.url}/town.osm.pbf", cache, options),
    }.items():
        server.fail(path, Fault(status=302, headers={"Location": f"/{page}?state=SECRET"}))
        server.fail(page, answer)
        with pytest.raises(FeedUnreachable, match=r"cookie in .*cookies has expired") as caught:
            ask()
        assert "SECRET" not in str(caught.value)


def test_a_login_page_asks_for_a_cookie_but_a_login_that_leads_back_works(server, cache):
    server.fail("state.txt", Fault(status=302, headers={"Location": "/login"}), times=2)
    server.fail("login", Fault(body=b"<html>"), Fault(status=302, headers={"Location": "/a/state.txt"}))
    server.fail("a/state.txt", Fault(body=b"sequenceNumber=7\n"))
    feed = open_feed(server.url, cache, QUICK)
    with pytest.raises(FeedUnreachable, match=r"feed\.cookie_file"):
        feed.head()
    assert feed.head().sequence == 7


def test_only_secrets_are_remembered_and_privately(tmp_path):
    file, name = tmp_path / "home" / "credentials.json", "https://feed.invalid/day"
    remember(file, name)
    remember(file, str(tmp_path))
    assert (file.exists(), recall(file, name)) == (False, name)
    remember(file, with_secrets(name))
    remember(file, "https://feed.invalid/hour?key=1")
    remember(file, name)
    assert (file.stat().st_mode & 0o777, recall(file, name)) == (0o600, with_secrets(name))


def test_a_damaged_credentials_file_is_named(tmp_path):
    (tmp_path / "logins").write_text("{")
    with pytest.raises(BadInput, match="logins"):
        recall(tmp_path / "logins", "name")
