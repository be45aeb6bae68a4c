"""Paths and URLs as users give them, with the secrets of a URL kept apart from its name."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from osm_pipeline.errors import BadInput

_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+)://")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Url:
    """An HTTP address. Only `name` may be shown or stored."""

    name: str
    query: str = field(default="", repr=False)
    login: tuple[bytes, bytes] | None = field(default=None, repr=False)

    @property
    def has_secrets(self) -> bool:
        return bool(self.query or self.login)

    def child(self, relative: str) -> "Url":
        return replace(self, name=f"{self.name}/{relative}")


def parse_location(location: str) -> Path | Url:
    """An absolute path (for file:// too) or a Url. Raises BadInput for anything else."""
    match = _SCHEME.match(location)
    if match is None:
        if not location:
            raise BadInput("The location is empty.", "Give a path or an http(s) URL.")
        return Path(os.path.expanduser(location)).resolve()  # noqa: PTH111 (Path's raises on "~name")
    scheme = match[1].lower()
    if scheme == "file":
        return Path(unquote(location[match.end() :].removeprefix("localhost"))).resolve()
    if scheme not in _DEFAULT_PORTS:
        raise BadInput(f"{scheme}:// addresses are not supported.", "Give a path or an http(s) URL.")
    try:
        return _parse_url(location.strip())
    except ValueError:
        pass  # Its text can quote a password, so it must not become the context of ours.
    raise BadInput(
        f"The {scheme} URL has no valid host and port.",
        "Check it, and percent-encode any / ? # or @ in a user name or password.",
    )


def feed_root(location: str) -> Path | Url:
    """The folder that holds state.txt, given that folder or the file itself."""
    place = parse_location(location)
    if isinstance(place, Path):
        return place.parent if place.name == "state.txt" else place
    return replace(place, name=place.name.rstrip("/").removesuffix("/state.txt").rstrip("/"))


def name_of(place: Path | Url) -> str:
    return str(place) if isinstance(place, Path) else place.name


def folder_name(name: str) -> str:
    """A short, stable folder name for a URL."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]


def _parse_url(location: str) -> Url:
    parts = urlsplit(location)
    if not parts.hostname:
        raise ValueError("no host")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    if parts.port not in (None, _DEFAULT_PORTS[parts.scheme]):
        host += f":{parts.port}"
    login = None
    if parts.username or parts.password:
        login = (unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or ""))
    return Url(f"{parts.scheme}://{host}{parts.path}", parts.query, login)
