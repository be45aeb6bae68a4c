"""Runs the app on loopback."""

import errno
import socket

import uvicorn
from starlette.types import ASGIApp

from osm_pipeline.errors import UsageError

HOST = "127.0.0.1"
DEFAULT_PORT = 3001


def listen(port: int | None) -> socket.socket:
    """With no `port`, the default one if it is free, or else any."""
    wanted = DEFAULT_PORT if port is None else port
    try:
        return socket.create_server((HOST, wanted))
    except OSError as error:
        if port is None:
            return listen(0)
        fault = "another program is using it" if error.errno == errno.EADDRINUSE else error.strerror
        raise UsageError(
            f"Cannot serve the map on port {port}: {fault}.",
            "Choose another with --port, or leave it out to get a free one.",
        ) from None


def url_of(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM, which is raised again once the requests in flight are answered."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run(sockets=[listener])
