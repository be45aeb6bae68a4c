"""A real HTTP server on loopback that serves a folder, with faults on demand.

with serve(folder) as server:
    server.fail("state.txt", Fault(status=503), times=2)
    open_feed(server.url, ...).head()
    assert server.count("state.txt") == 3
"""

import gzip
import hashlib
import threading
from collections import defaultdict, deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

ALWAYS = 10_000
START = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Fault:
    """How one answer differs from the right one."""

    status: int | None = None  # sent with `body`, in place of the file
    body: bytes | None = None  # in place of the file's content
    headers: dict = field(default_factory=dict)  # added or replaced; None removes one
    cut_after: int | None = None  # announce the whole body, and hang up after this many bytes
    stall: bool = False  # never answer
    until: threading.Event | None = None  # answer only once this is set
    hang_up: bool = False
    ignore: tuple = ()  # request headers to overlook, such as "If-Range"


@dataclass(frozen=True)
class Request:
    path: str  # without its leading slash
    query: str
    headers: Message
    client: str


class FeedServer(ThreadingHTTPServer):
    def __init__(self, folder, address):
        super().__init__((address, 0), _Handler)
        self.folder = Path(folder).resolve()
        self.url = f"http://{address}:{self.server_port}"
        self.requests = []
        self.faults = defaultdict(deque)
        self.closing = threading.Event()
        self.missing_status = 404

    def fail(self, path, *faults, times=1):
        """Queue faults for the next requests of a path; after them it is served normally."""
        self.faults[path].extend(faults * times)

    def heal(self):
        self.faults.clear()

    def count(self, path):
        return sum(request.path == path for request in self.requests)

    def downloads(self, sequence):
        """The address of each client that has asked for the whole diff."""
        asked = (each for each in self.requests if each.path == feed_path(sequence))
        return [each.client for each in asked if "Range" not in each.headers]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Clients may leave a body unread.
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        target = urlsplit(self.path)
        path = unquote(target.path).lstrip("/")
        self.server.requests.append(Request(path, target.query, self.headers, self.client_address[0]))
        queued = self.server.faults.get(path)
        fault = queued.popleft() if queued else Fault()
        if fault.until:
            fault.until.wait()
        if fault.stall:
            self.server.closing.wait()
        self.close_connection = fault.stall or fault.hang_up or fault.cut_after is not None
        if fault.stall or fault.hang_up:
            return
        status, headers, body = self._answer(path, fault)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers, **fault.headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: fault.cut_after])

    def _answer(self, path, fault):
        if fault.status is not None or fault.body is not None:
            return fault.status or 200, {}, fault.body or b""
        file = self.server.folder / path
        if ".." in Path(path).parts or not file.is_file():
            return self.server.missing_status, {}, b"<html>Not found</html>"
        body = file.read_bytes()
        headers = {
            "ETag": f'"{hashlib.sha256(body).hexdigest()[:16]}"',
            "Last-Modified": self.date_time_string(file.stat().st_mtime),
        }
        span, condition = (None if n in fault.ignore else self.headers[n] for n in ("Range", "If-Range"))
        if span is None or condition not in (None, *headers.values()):
            return 200, headers, body
        start = int(span.removeprefix("bytes=").partition("-")[0])
        if start >= len(body):
            return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
        return 206, {**headers, "Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}, body[start:]


@contextmanager
def serve(folder, address="127.0.0.1"):
    with FeedServer(folder, address) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


def feed_path(sequence, suffix=".osc.gz"):
    return f"{sequence // 10**6:03d}/{sequence // 1000 % 1000:03d}/{sequence % 1000:03d}{suffix}"


def time_of(sequence):
    return START + timedelta(minutes=sequence)


def state_text(sequence, timestamp=None):
    return f"sequenceNumber={sequence}\ntimestamp={timestamp or time_of(sequence):%Y-%m-%dT%H\\:%M\\:%SZ}\n"


def write_feed(folder, sequences):
    """A feed of empty diffs, one a minute, whose head is the last of `sequences`."""
    for sequence in sequences:
        diff = folder / feed_path(sequence)
        diff.parent.mkdir(parents=True, exist_ok=True)
        diff.write_bytes(gzip.compress(f'<osmChange version="0.6" generator="{sequence}"/>'.encode()))
        (folder / feed_path(sequence, ".state.txt")).write_text(state_text(sequence))
    (folder / "state.txt").write_text(state_text(sequence))
    return folder
