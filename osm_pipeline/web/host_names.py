"""The names that we answer to, and Dagster's address as the one who asks can reach it."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from osm_pipeline._util.addresses import Host, address_in, in_url, is_loopback, own_name
from osm_pipeline.config.home import Home

_PROBES = ("/healthz", "/metrics")
_REFUSAL = (
    "This server does not answer to that host name. Use its IP address, or add the name to "
    "serve.allowed_hosts in osm_pipeline.toml and start it again.\n"
)


class OwnNamesOnly:
    """A web site could otherwise read the store, by pointing its own name at our address.

    It cannot do that with an IP address. Scrapers use whatever name their network has for us, so beyond
    loopback the probes answer to any.
    """

    def __init__(self, app: ASGIApp, home: Home, host: Host) -> None:
        settings, is_shared = home.settings, not host.address.is_loopback
        self._app, self._open_paths = app, _PROBES if is_shared else ()
        self._names = {"localhost", host.name, *(each.lower() for each in settings.serve.allowed_hosts)}
        self._names |= {*filter(None, [urlsplit(settings.public_url.map or "").hostname])}
        self._names |= {own_name()} if is_shared else set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_checked = scope["type"] == "http" and scope["path"] not in self._open_paths
        is_refused = is_checked and not (address_in(name := _name_asked(scope)) or name in self._names)
        await (PlainTextResponse(_REFUSAL, 400) if is_refused else self._app)(scope, receive, send)


def reachable(url: str, scope: Scope) -> str:
    """`url` is as this machine knows it. The result is empty if it would lead a visitor to their own."""
    parts, asked = urlsplit(url), _name_asked(scope)
    name, (own_address, _) = parts.hostname or "", scope.get("server") or ("", None)
    if (address := address_in(name)) and address.is_unspecified:
        return parts._replace(netloc=parts.netloc.replace(in_url(name), in_url(asked))).geturl()
    # A container's published port is on the visitor's loopback, but not on ours.
    is_local = is_loopback(asked) and is_loopback(own_address)
    return url if is_local or not is_loopback(name) else ""


def _name_asked(scope: Scope) -> str:
    found = re.fullmatch(
        r"(?:\[([0-9a-f:.]+)]|([\w.-]+))(:\d+)?", Headers(scope=scope).get("host", "").lower()
    )
    return found[1] or found[2] if found else ""
