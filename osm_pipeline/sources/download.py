"""Getting an extract or change file onto local disk, resuming where a download broke off."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from osm_pipeline._util.files import move_durably, writing_in
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.location import Url, folder_name, parse_location
from osm_pipeline.sources.replication.gzip_checks import undo_content_encoding
from osm_pipeline.sources.replication.retry import (
    FEW_RETRIES,
    FailedAttempt,
    FeedOptions,
    unreachable,
    with_retries,
)

if TYPE_CHECKING:
    from osm_pipeline.sources.replication.http import Client, Reply

Progress = Callable[[int, int | None], None]

_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)", re.IGNORECASE)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


@dataclass(frozen=True)
class Obtained:
    """`downloaded` tells a copy in the cache, which may be deleted, from the user's own file."""

    path: Path
    source: str
    downloaded: bool


def obtain(location: str, cache: Path, options: FeedOptions, progress: Progress | None = None) -> Obtained:
    """A local file as it is, or a URL's current content. `progress` gets bytes so far and in all.

    Raises BadInput if there is no such file, FeedUnreachable or DiskFull.
    """
    place = parse_location(location)
    if isinstance(place, Path):
        if not place.is_file():
            problem = "is not a file" if place.exists() else "does not exist"
            raise BadInput(f"{place} {problem}.", "Give the path or URL of an OpenStreetMap file.")
        return Obtained(place, str(place), downloaded=False)

    from filelock import FileLock

    from osm_pipeline.sources.replication.http import Client

    # The query is part of the key, since it can select the content as well as grant access.
    folder = cache / "downloads" / folder_name(f"{place.name}?{place.query}")
    download = _Download(Client(options), place, folder, progress)
    with writing_in(folder), FileLock(folder / ".lock"):
        with_retries(download.attempt, options)
    return Obtained(download.target, place.name, downloaded=True)


class _Download:
    """The bytes so far, beside a note of which version of the remote file they belong to."""

    def __init__(self, client: "Client", url: Url, folder: Path, progress: Progress | None) -> None:
        self._client = client
        self._url = url
        self._progress = progress or (lambda done, total: None)
        name = unquote(urlsplit(url.name).path.rpartition("/")[2])
        self.target = folder / (re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-100:].lstrip(".") or "file")
        self._partial = folder / ".partial"
        self._note = folder / ".version"
        self._furthest = _size(self._partial)

    def attempt(self) -> None:
        try:
            if not (_size(self._partial) and self._noted_version() and self._resume()):
                self._start()
        except FailedAttempt as failed:
            # A long download over a poor line may break often, so long as it gets further each time.
            failed.made_progress = bool(self._noted_version()) and _size(self._partial) > self._furthest
            self._furthest = max(self._furthest, _size(self._partial))
            raise

    def _resume(self) -> bool:
        """False if the server cannot continue this very version."""
        offset = _size(self._partial)
        validator = self._noted_version().partition("\n")[0]
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={offset}-", "If-Range": validator}
        with self._client.get(self._url, headers) as reply:
            if reply.status == 200:
                self._take_whole(reply)
                return True
            # Checked here as well, because some servers honour Range and ignore If-Range.
            span = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
            if not span or int(span[1]) != offset or _version(reply, int(span[2])) != self._noted_version():
                return False
            self._receive(reply, int(span[2]))
            return True

    def _start(self) -> None:
        with self._client.get(self._url, {"Accept-Encoding": "identity"}) as reply:
            if reply.missing:
                raise BadInput(f"{self._url.name} does not exist (HTTP {reply.status}).", "Check the URL.")
            self._take_whole(reply)

    def _take_whole(self, reply: "Reply") -> None:
        length = reply.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else None
        version = _version(reply, total)
        if version and version == self._noted_version() and _size(self.target) == total:
            self._progress(_size(self.target), total)
            return
        # Old bytes go before the note changes, so that a crash cannot pair them with the new version.
        self._partial.unlink(missing_ok=True)
        self.target.unlink(missing_ok=True)
        self._note.write_text(version, encoding="utf-8")
        self._receive(reply, total)

    def _receive(self, reply: "Reply", total: int | None) -> None:
        with self._partial.open("ab") as file:
            for chunk in reply.chunks():
                if file.tell() == 0 and _HTML.match(chunk):
                    remedy = "Check that the URL names the file itself, and whether it needs a login."
                    raise unreachable(f"{self._url.name} answered with a web page.", remedy, FEW_RETRIES)
                file.write(chunk)
                self._progress(file.tell(), total)
        if total is not None and _size(self._partial) != total:
            raise unreachable(f"{self._url.name} sent {_size(self._partial):,} of {total:,} bytes.")
        if reply.gzip_encoded:
            undo_content_encoding(self._partial, self._url.name, sys.maxsize)
        move_durably(self._partial, self.target)

    def _noted_version(self) -> str:
        return self._note.read_text(encoding="utf-8", errors="replace") if self._note.exists() else ""


def _version(reply: "Reply", total: int | None) -> str:
    """What identifies these exact bytes, with the If-Range validator first; "" if nothing does."""
    from osm_pipeline.sources.replication.http import http_date

    validator = reply.headers.get("ETag", "")
    if not validator or validator.startswith("W/"):
        validator = reply.headers.get("Last-Modified", "")
        modified, now = http_date(validator), http_date(reply.headers.get("Date", ""))
        # A file written this second can change again without its date changing.
        if modified is None or now is None or modified >= now:
            return ""
    if total is None or reply.gzip_encoded:
        return ""
    # A validator holds for one address only, and "latest" redirects to another file each day.
    return f"{validator}\n{total}\n{folder_name(reply.final_address)}"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
