"""Cookie files, for servers that want a login (such as those whose data names its mappers)."""

from pathlib import Path
from urllib.parse import urlsplit

from requests.cookies import RequestsCookieJar

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.location import Url

_REMEDY = "Give a Netscape cookie file, or a file with one line of name=value pairs."
_ATTRIBUTES = {"domain", "expires", "max-age", "path", "samesite"}


def read_cookies(file: Path, url: Url) -> RequestsCookieJar:
    """Plain name=value pairs are tied to the host of `url`, so that no redirect takes them elsewhere."""
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise BadInput(f"Cannot read the cookie file {file}: {error.strerror}.", _REMEDY) from None
    jar = RequestsCookieJar()
    address = urlsplit(url.name)
    for line in lines:
        line = line.removeprefix("#HttpOnly_").lstrip()
        if line.startswith("#"):
            continue
        if len(fields := line.split("\t")) == 7:
            domain, _, path, secure, _, name, value = fields
            jar.set(name, value, domain=_jar_domain(domain), path=path, secure=secure == "TRUE")
            continue
        domain = _jar_domain(address.hostname or "")
        for name, equals, value in (pair.strip().partition("=") for pair in line.split(";")):
            if equals and name.lower() not in _ATTRIBUTES:
                jar.set(name, value, domain=domain, secure=address.scheme == "https")
    if not jar:
        raise BadInput(f"The cookie file {file} holds no cookie.", _REMEDY)
    return jar


def _jar_domain(host: str) -> str:
    # The standard library files a host without dots under this name.
    return host if "." in host else f"{host}.local"
