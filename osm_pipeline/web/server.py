"""The HTTP server."""

import uvicorn
from starlette.types import ASGIApp


def server_of(app: ASGIApp) -> uvicorn.Server:
    """On the main thread it runs until SIGINT or SIGTERM, which it raises again once all are answered."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=5
    )
    return uvicorn.Server(config)
