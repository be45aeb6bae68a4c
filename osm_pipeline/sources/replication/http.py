"""One HTTP request, with every failure turned into a FailedAttempt whose text holds no secret.

Importing this module imports `requests`, so others import it only once they have a URL to fetch.
"""

import hashlib
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import requests
import urllib3

from osm_pipeline._util.version import VERSION
from osm_pipeline.errors import FeedUnreachable
from osm_pipeline.sources.location import Url
from osm_pipeline.sources.replication import login
from osm_pipeline.sources.replication.login import read_cookies
from osm_pipeline.sources.replication.retry import FEW_RETRIES, FailedAttempt, FeedOptions, unreachable

USER_AGENT = f"osm-pipeline/{VERSION}"
_CHUNK_BYTES = 1 << 16
_MISSING = (404, 410)
_LONGEST_RETRY_AFTER = 100 * 365 * 86400  # Longer ones would overflow a date.
_NETWORK_ERRORS = (OSError, ValueError, urllib3.exceptions.HTTPError)


class Reply:
    """A response whose body has not been read yet."""

    def __init__(self, url: Url, response: requests.Response) -> None:
        self._url = url
        self._response = response
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self.missing = self.status in (403, *_MISSING)
        self.gzip_encoded = "gzip" in self.headers.get("Content-Encoding", "").lower()
        self.final_address = response.url.partition("?")[0].rpartition("@")[2]

    @property
    def version(self) -> str:
        """One word that changes with the file, whichever part was asked for. It may be empty."""
        header = self.headers.get
        size = header("Content-Range", header("Content-Length", "")).rpartition("/")[2]
        dated = f"{header('Last-Modified')} {size}" if header("Last-Modified") else ""
        return (header("ETag", "").removeprefix("W/") or dated).encode(errors="replace").hex()

    def chunks(self, decode: bool = False) -> Iterator[bytes]:
        """The body as sent, or with `decode` after undoing its Content-Encoding."""
        try:
            yield from self._response.raw.stream(_CHUNK_BYTES, decode_content=decode)
        except _NETWORK_ERRORS:
            raise unreachable(f"The transfer of {self._url.name} broke off.") from None

    def small_body(self, most_bytes: int) -> bytes | None:
        """None if there is no such file. It stops soon after `most_bytes`."""
        if self.missing:
            return None
        data = bytearray()
        for chunk in self.chunks(decode=True):
            data += chunk
            if len(data) > most_bytes:
                break
        return bytes(data)


class Client:
    """Keeps connections open. Threads may share it: each gets a session of its own."""

    def __init__(self, options: FeedOptions) -> None:
        self._options = options
        self._local = threading.local()

    @contextmanager
    def get(
        self, url: Url, headers: Mapping[str, str] | None = None, *, allow_403: bool = False
    ) -> Iterator[Reply]:
        """Yield a success, a "no such file" or a refused range. Anything else raises FailedAttempt.

        With `allow_403`, that status counts as "no such file" too.
        """
        session, cookie_file = self._session(url), self._options.cookie_file
        redirects: list[str] = []

        def note_redirect(response: requests.Response, **_: object) -> None:
            if response.is_redirect:
                redirects.append(response.headers["Location"])

        def refuse_login_page(*, is_html: bool) -> None:
            if redirects and login.is_login_page(
                url.name, redirects[-1], is_html=is_html, has_cookie=cookie_file is not None
            ):
                raise login.sent_to_login(url.name, cookie_file) from None

        try:
            response = session.get(
                f"{url.name}?{url.query}" if url.query else url.name,
                headers=headers,
                auth=url.login,  # type: ignore[arg-type, unused-ignore]  # bytes carry any password
                timeout=self._options.timeout_seconds,
                stream=True,
                hooks={"response": note_redirect},
            )
        except _NETWORK_ERRORS as error:
            refuse_login_page(is_html=False)  # A firewall may let us reach the feed, but not its login page.
            raise self._no_answer(url, error) from None
        with response:
            status = response.status_code
            refuse_login_page(is_html=status == 200 and "html" in response.headers.get("Content-Type", ""))
            ranged = headers is not None and "Range" in headers
            hidden = allow_403 and status == 403 and not retry_after_seconds(response.headers)
            if not hidden and status not in (200, *_MISSING, *((206, 416) if ranged else ())):
                raise self._refusal(url, response)
            yield Reply(url, response)

    def digest_of_login(self, url: Url) -> str:
        """Differs if the server could take a request for someone else's."""
        file = self._options.cookie_file
        cookies = (
            sorted((each.domain, each.name, each.value) for each in read_cookies(file, url)) if file else []
        )
        login = url.login or requests.utils.get_netrc_auth(url.name)
        return hashlib.sha256(ascii((url.name, url.query, login, cookies)).encode()).hexdigest()

    def _session(self, url: Url) -> requests.Session:
        session: requests.Session | None = getattr(self._local, "session", None)
        if session is None:
            session = self._local.session = requests.Session()
            session.headers.update({"User-Agent": USER_AGENT, "Accept-Encoding": "gzip"})
        if self._options.cookie_file is not None:
            # Read each time: login cookies expire, and get renewed under a running process.
            session.cookies.update(read_cookies(self._options.cookie_file, url))
        return session

    def _refusal(self, url: Url, response: requests.Response) -> FailedAttempt:
        status = response.status_code
        cause = f"{url.name} answered with HTTP status {status}."
        if wait := retry_after_seconds(response.headers):
            error = FeedUnreachable(cause, f"Try again in {wait:.0f} s, as the server asks.")
            return FailedAttempt(error, retry_after_seconds=wait)
        if status in (401, 403):
            return login.denied(url.name, status, self._options.cookie_file)
        return unreachable(cause, max_retries=None if status >= 500 or status in (408, 425, 429) else 0)

    def _no_answer(self, url: Url, error: Exception) -> FailedAttempt:
        if isinstance(error, requests.exceptions.SSLError):
            remedy = "Check the server's certificate. REQUESTS_CA_BUNDLE can name a private authority."
            return unreachable(f"No secure connection to {url.name} could be made.", remedy, 1)
        if isinstance(error, requests.exceptions.ProxyError):
            remedy = "Check the variables HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
            return unreachable(f"The proxy gave no connection to {url.name}.", remedy, FEW_RETRIES)
        if isinstance(error, requests.Timeout):
            return unreachable(f"{url.name} did not answer within {self._options.timeout_seconds:g} s.")
        if isinstance(error, requests.TooManyRedirects):
            return unreachable(f"{url.name} redirects in a loop.", max_retries=0)
        if not isinstance(error, requests.ConnectionError):
            return unreachable(f"The request for {url.name} failed ({type(error).__name__}).", max_retries=0)
        if error.args and isinstance(error.args[0], urllib3.exceptions.MaxRetryError):
            cause = f"Cannot connect to {url.name}: the host is unknown or refuses connections."
            return unreachable(cause, max_retries=FEW_RETRIES)
        return unreachable(f"The connection to {url.name} closed without an answer.")


def http_date(text: str) -> datetime | None:
    """None if the text is no date."""
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def retry_after_seconds(headers: Mapping[str, str]) -> float:
    """Zero if there is no usable Retry-After. A date is read against the server's own clock."""
    header, seconds = headers.get("Retry-After", "").strip(), 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        seconds = float(header)
    elif moment := http_date(header):
        seconds = (moment - (http_date(headers.get("Date", "")) or datetime.now(UTC))).total_seconds()
    return max(0, min(seconds, _LONGEST_RETRY_AFTER))


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", record.getMessage())
    record.args = ()
    return True


# urllib3 logs whole request lines, query tokens included.
for _logger in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_logger).addFilter(_hide_secrets)
