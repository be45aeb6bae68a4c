"""Servers that want a login: cookie files, and telling a login page from a mirror."""

import io
import re
from http.cookiejar import LoadError, MozillaCookieJar
from http.cookies import CookieError, SimpleCookie
from pathlib import Path
from urllib.parse import urlsplit

from requests.cookies import RequestsCookieJar

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.location import Url
from osm_pipeline.sources.replication.credentials import CHECK_CREDENTIALS
from osm_pipeline.sources.replication.retry import FailedAttempt, unreachable

_LOGIN_PAGE = re.compile(r"(log[-_]?in|sign[-_]?in|authori[sz]e|o?auth2?|sso)(\.\w+)?", re.IGNORECASE)
_REMEDY = "Give a Netscape cookie file, or a file with one line of name=value pairs."


def is_login_page(asked: str, reached: str, *, is_html: bool, has_cookie: bool) -> bool:
    """Whether the redirects from `asked` ended at a login page, rather than at a mirror."""
    name = _last_part(reached)
    return name != _last_part(asked) and bool(_LOGIN_PAGE.fullmatch(name) or (is_html and has_cookie))


def sent_to_login(name: str, cookie_file: Path | None) -> FailedAttempt:
    """The login page's address is left out, since it can hold a token."""
    if cookie_file is None:
        remedy = "Log in, save the cookie in a file, and name that file in the setting feed.cookie_file."
        return unreachable(f"{name} redirects to a login page.", remedy, 0)
    return unreachable(
        f"{name} redirects to a login page: the cookie in {cookie_file} has expired, or is not accepted.",
        "Put a new cookie in that file. Geofabrik's cookies last 48 hours, so renew them on a schedule.",
        0,
    )


def denied(name: str, status: int, cookie_file: Path | None) -> FailedAttempt:
    hint = f" The cookie in {cookie_file} may have expired." if cookie_file else ""
    cause = f"{name} answered with HTTP status {status}: access was denied.{hint}"
    return unreachable(cause, CHECK_CREDENTIALS, 0)


def _last_part(address: str) -> str:
    return re.split("[?#;]", address)[0].rstrip("/").rpartition("/")[2]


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
