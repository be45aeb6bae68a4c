"""Where a feed's files come from: a folder, or a server with a local cache of verified diffs.

Each method makes one attempt, and raises FailedAttempt for a failure that may pass.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from osm_pipeline.sources.location import Url
from osm_pipeline.sources.replication.diff_cache import DiffCache
from osm_pipeline.sources.replication.gzip_checks import is_half_written, too_large, undo_content_encoding
from osm_pipeline.sources.replication.retry import FailedAttempt, FeedOptions, RetryAfter, unreachable
from osm_pipeline.sources.replication.state import MAX_STATE_BYTES

if TYPE_CHECKING:
    from osm_pipeline.sources.replication.http import Client, Reply


def sequence_path(sequence: int, suffix: str) -> str:
    digits = f"{sequence:09d}"
    return f"{digits[:-6]}/{digits[-6:-3]}/{digits[-3:]}{suffix}"


def diff_path(sequence: int) -> str:
    return sequence_path(sequence, ".osc.gz")


class Transport(Protocol):
    """None always means "no such file"."""

    answered_403: bool  # for some file that it then reported as missing

    def read_state(self, relative: str) -> bytes | None: ...
    def has_diff(self, sequence: int) -> bool: ...
    def local_diff(self, sequence: int, made_at: datetime | None) -> Path | None: ...
    def is_half_written(self, path: Path) -> bool: ...
    def forget(self, sequence: int) -> None: ...


class FolderTransport:
    answered_403 = False

    def __init__(self, folder: Path, options: FeedOptions) -> None:
        self._folder = folder
        self._options = options

    def read_state(self, relative: str) -> bytes | None:
        return self._read(relative, MAX_STATE_BYTES + 1)

    def has_diff(self, sequence: int) -> bool:
        return self._read(diff_path(sequence), 0) is not None

    def local_diff(self, sequence: int, made_at: datetime | None) -> Path | None:
        return self._folder / diff_path(sequence) if self.has_diff(sequence) else None

    def is_half_written(self, path: Path) -> bool:
        try:
            return is_half_written(path, str(path), self._options.max_unpacked_bytes)
        except OSError:  # It was there a moment ago, so it is being replaced.
            return True

    def forget(self, sequence: int) -> None:
        """The files are the user's, and nothing is cached."""

    def _read(self, relative: str, size: int) -> bytes | None:
        path = self._folder / relative
        try:
            with path.open("rb") as file:
                return file.read(size)
        except (FileNotFoundError, NotADirectoryError):
            if self._folder.is_dir():
                return None
            cause = f"The feed folder {self._folder} does not exist."
        except OSError as error:
            cause = f"Cannot read {path}: {error.strerror}."
        raise unreachable(cause, "Check the path and its permissions, and that its disk is mounted.", 0)


class HttpTransport:
    def __init__(self, root: Url, cache: Path, options: FeedOptions, retry_after: RetryAfter | None) -> None:
        self.answered_403 = False
        self._retry_after = retry_after
        self._root = root
        self._cache = DiffCache(cache, root.name, options)
        self._options = options

    @cached_property
    def _client(self) -> "Client":
        from osm_pipeline.sources.replication.http import Client

        return Client(self._options)

    @contextmanager
    def _get(self, relative: str, headers: Mapping[str, str] | None = None) -> Iterator["Reply"]:
        is_head = relative == "state.txt"
        # A proxy's old copy of the head would look like a feed that stands still.
        headers = {"Cache-Control": "no-cache"} if is_head else headers
        if self._retry_after:
            self._retry_after.refuse_if_early(self._root.name)
        try:
            with self._client.get(self._root.child(relative), headers, allow_403=not is_head) as reply:
                if reply.status == 403:
                    # S3 answers so for a missing file. If the login is at fault, the head is denied too.
                    self.read_state("state.txt")
                    self.answered_403 = True
                yield reply
        except FailedAttempt as failed:
            if self._retry_after:
                self._retry_after.note(failed.retry_after_seconds)
            raise

    def read_state(self, relative: str) -> bytes | None:
        with self._get(relative) as reply:
            return reply.small_body(MAX_STATE_BYTES)

    def has_diff(self, sequence: int) -> bool:
        return self._version(sequence) is not None

    def _version(self, sequence: int) -> str | None:
        # Not HEAD, which signed URLs and some servers refuse. The body stays unread, if one is sent.
        with self._get(diff_path(sequence), {"Range": "bytes=0-0"}) as reply:
            return None if reply.missing else reply.version

    def local_diff(self, sequence: int, made_at: datetime | None) -> Path | None:
        url, limit = self._root.child(diff_path(sequence)), self._options.max_unpacked_bytes

        def download(scratch: Path, is_alive: Callable[[], None]) -> str | None:
            with self._get(diff_path(sequence)) as reply:
                if reply.missing:
                    return None
                with scratch.open("wb") as file:
                    for chunk in reply.chunks():
                        file.write(chunk)
                        is_alive()
                        if file.tell() > limit:
                            raise too_large(url.name, limit)
            if reply.gzip_encoded:
                undo_content_encoding(scratch, url.name, limit)
            return reply.version

        # A feed that was made anew has other times, and each login may be given other contents.
        origin = f"{made_at.timestamp()}/{self._client.digest_of_login(url)}" if made_at else None
        return self._cache.get(sequence, url.name, origin, partial(self._version, sequence), download)

    def is_half_written(self, path: Path) -> bool:
        return False  # Only whole diffs enter the cache.

    def forget(self, sequence: int) -> None:
        self._cache.forget(sequence)
