"""Objects in S3, Google Cloud Storage and Azure, through obstore and the credentials that it finds."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from osm_pipeline._util.extras import needs_extra
from osm_pipeline.errors import BadInput, PipelineError, TryLater, UsageError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}  # of the environment, by scheme
# One slash is enough, since that is what a Path makes of a URL.
_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/")
_URL = re.compile(r"(\w+)://(\w[\w.-]*)(?:/([^?]*))?", re.ASCII)
_PART_BYTES = 8 << 20
_MOST_PARTS = 10_000  # S3's limit
_PARTS_AT_ONCE = 4


@dataclass(frozen=True)
class ObjectUrl:
    """It holds no secret, so it may be shown and stored."""

    scheme: str
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @cached_property
    def store(self) -> "ObjectStore":
        with needs_extra("object-storage", f"Using {self.scheme}://"):
            from obstore.store import from_url
        with self._explained():
            return from_url(f"{self.scheme}://{self.bucket}")

    def upload(self, chunks: Iterable[bytes], size: int) -> None:
        """The object appears only once its last part has arrived. `size` may be an estimate."""
        part = max(_PART_BYTES, 2 * size // _MOST_PARTS)
        with self._explained():
            self.store.put(self.key, iter(chunks), chunk_size=part, max_concurrency=_PARTS_AT_ONCE)

    @contextmanager
    def open(self) -> Iterator["io.BufferedReader[_Download]"]:
        """Each part is a request of its own, so no size outlasts obstore's time limit for one."""
        with io.BufferedReader(_Download(self), _PART_BYTES) as file:
            yield file

    def read(self, start: int, end: int) -> bytes:
        with self._explained():
            return bytes(self.store.get_range(self.key, start=start, end=end))

    def size(self) -> int | None:
        """None if there is no such object."""
        with self._explained():
            try:
                return self.store.head(self.key)["size"]
            except FileNotFoundError:
                return None

    def children(self) -> list[Self]:
        """The objects directly below this prefix, sorted by name."""
        with self._explained():
            found = self.store.list_with_delimiter(self.key or None)["objects"]
        return [replace(self, key=key) for key in sorted(each["path"] for each in found)]

    def delete(self) -> None:
        with self._explained():
            self.store.delete(self.key)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except BaseException as error:
            # obstore panics at an endpoint without a scheme, and that class cannot be imported.
            if isinstance(error, BaseError | FileNotFoundError) or type(error).__name__ == "PanicException":
                raise self.failure(error) from None
            raise

    def failure(self, error: BaseException) -> PipelineError:
        """Leaves out obstore's own text: a server's answer can repeat the key's id and the session token."""
        variables = f"the {_VARIABLES[self.scheme]}* variables"
        status = re.search(r"status code.{1,60}?\b(\d{3})\b", str(error), re.DOTALL)
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        if status and int(status[1]) < 500 and status[1] not in ("408", "429"):
            return BadInput(
                f"The storage of {self} answered with HTTP {status[1]}{f' ({code[1]})' if code else ''}.",
                f"Check that the bucket exists, and that {variables} give its region and a key for it.",
            )
        if not status and not re.search("error sending request|request or response body", str(error), re.I):
            return BadInput(
                f"The settings for {self} cannot be used.",
                f"Check {variables}. An endpoint begins with https://, "
                f"or with http:// if {_VARIABLES[self.scheme]}ALLOW_HTTP is true.",
            )
        return TryLater(
            f"The storage of {self}, or the source of its credentials, gave no usable answer.",
            f"Check the endpoint and the key in {variables}, or try again later.",
        )


class _Download(io.RawIOBase):
    def __init__(self, url: ObjectUrl) -> None:
        self._url, self._position, self._size = url, 0, url.size() or 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        data = self._url.read(self._position, end) if end > self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def chunks_of(file: Path) -> Iterator[bytes]:
    with file.open("rb") as opened:
        yield from iter(partial(opened.read, _PART_BYTES), b"")


def path_or_url(given: str | os.PathLike[str]) -> Path | ObjectUrl:
    """A URL never passes for a path. Messages quote none that could hold a secret."""
    text = os.fspath(given)
    if not (found := _SCHEME.match(text)):
        return Path(text)
    if (scheme := found[1].lower()) not in _VARIABLES:
        raise UsageError(
            f"{scheme}:// is not a place that can be used here.",
            "Give a path, or a URL that begins with s3://, gs:// or az://.",
        )
    url = _URL.fullmatch(text.strip())
    key = (url[3] or "").removesuffix("/") if url else ""
    if not url or not key.isprintable() or (key and {"", ".", ".."} & set(key.split("/"))):
        raise UsageError(
            f"The URL is not of the form {scheme}://BUCKET/KEY.",
            f"Write it so, as plain text. Credentials belong in the {_VARIABLES[scheme]}* variables.",
        )
    return ObjectUrl(scheme, url[2], key)


def local_path(given: str | os.PathLike[str], what: str) -> Path:
    """For what must lie on a disk."""
    if found := _SCHEME.match(os.fspath(given)):
        raise UsageError(f"{what} cannot be at a {found[1]}:// address.", "Give a path on this machine.")
    return Path(given)
