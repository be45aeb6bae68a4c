"""Telling that a server wants a login, and what to do about it."""

import re
from pathlib import Path

from osm_pipeline.sources.replication.retry import FailedAttempt, unreachable

CHECK_CREDENTIALS = "Check the credentials in the URL, in .netrc or in the cookie file."
_LOGIN_PAGE = re.compile(r"(log[-_]?in|sign[-_]?in|authori[sz]e|o?auth2?|sso)(\.\w+)?", re.IGNORECASE)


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
