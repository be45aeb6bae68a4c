"""`/healthz` and `/metrics`, which the map has, and `update --follow` without a map."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from socket import socket

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from osm_pipeline._util.addresses import Host
from osm_pipeline.config.home import Home
from osm_pipeline.operations.metrics import HomeMetrics
from osm_pipeline.operations.probe import why_unhealthy
from osm_pipeline.web.host_names import OwnNamesOnly
from osm_pipeline.web.server import server_of


def probe_routes(home: Home) -> list[BaseRoute]:
    async def healthz(request: Request) -> Response:  # on no thread, so it never queues behind slow pages
        if fault := why_unhealthy(home):
            return PlainTextResponse(f"{fault}\n", 503)
        return PlainTextResponse("ok\n" if home.store_file.exists() else "ok, with no store yet\n")

    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(HomeMetrics(home.path)), media_type=content_type)

    return [Route("/healthz", healthz), Route("/metrics", metrics)]


@contextmanager
def serving_probes(home: Home, host: Host, listener: socket) -> Iterator[None]:
    """On a thread of this process, so they answer only while it lives."""
    server = server_of(OwnNamesOnly(Starlette(routes=probe_routes(home)), home, host))
    thread = threading.Thread(target=server.run, args=[[listener]], name="probes", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
