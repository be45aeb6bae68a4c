"""Cookie files, for servers that want a login (such as those whose data names its mappers)."""

import io
import re
from http.cookiejar import LoadError, MozillaCookieJar
from http.cookies import CookieError, SimpleCookie
from pathlib import Path
from urllib.parse import urlsplit

from requests.cookies import RequestsCookieJar

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.location import Url

_REMEDY = "Give a Netscape cookie file, or a file with one line of name=value pairs."


def read_cookies(file: Path, url: Url) -> RequestsCookieJar:
    """Plain name=value pairs are tied to the host of `url`, so that no redirect takes them elsewhere."""
    jar, address = RequestsCookieJar(), urlsplit(url.name)
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if re.search(r"(\t.*){6}", text):
            for each in _netscape_cookies(text):
                jar.set(
                    each.name,
                    each.value or "",
                    domain=_jar_domain(each.domain),
                    path=each.path,
                    secure=each.secure,
                )
        else:
            domain, secure = _jar_domain(address.hostname or ""), address.scheme == "https"
            for name, pair in SimpleCookie(re.sub(r"(?m)^\s*#.*", "", text)).items():
                jar.set(name, pair.coded_value, domain=domain, secure=secure)
    except (LoadError, CookieError):  # their messages quote the cookie
        raise BadInput(f"The cookie file {file} has a line that is no cookie.", _REMEDY) from None
    except OSError as error:
        raise BadInput(f"Cannot read the cookie file {file}: {error.strerror}.", _REMEDY) from None
    if not jar:
        raise BadInput(f"The cookie file {file} holds no cookie.", _REMEDY)
    return jar


def _netscape_cookies(text: str) -> MozillaCookieJar:
    # Browser add-ons often leave out the heading, or set the subdomain flag at odds with the leading dot.
    # The standard library insists on both, and its `load` takes only the name of a file.
    text = re.sub(
        r"(?m)^((?:#HttpOnly_)?(\.?)\S+)\t\w+", lambda m: f"{m[1]}\t{'TRUE' if m[2] else 'FALSE'}", text
    )
    jar = MozillaCookieJar()
    jar._really_load(io.StringIO(f"# Netscape HTTP Cookie File\n{text}"), "", True, True)  # type: ignore[attr-defined]
    return jar


def _jar_domain(host: str) -> str:
    # The standard library files a host without dots under this name.
    return host if "." in host else f"{host}.local"
