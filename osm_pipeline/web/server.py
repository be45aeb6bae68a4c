"""The HTTP server, and the port that it listens on."""

from contextlib import suppress
from socket import socket

import uvicorn
from starlette.types import ASGIApp

from osm_pipeline._util.addresses import Host
from osm_pipeline.errors import UsageError

DEFAULT_PORT = 3001


def listen(host: Host, port: int | None) -> socket:
    """With no `port`, the default one if it is free, or else any."""
    if port is None:
        with suppress(UsageError):
            return host.listen(DEFAULT_PORT, "--port")
    return host.listen(port or 0, "--port")


def server_of(app: ASGIApp) -> uvicorn.Server:
    """On the main thread it runs until SIGINT or SIGTERM, which it raises again once all are answered."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=5
    )
    return uvicorn.Server(config)
