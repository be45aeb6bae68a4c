"""The routes, and the guards around them."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from osm_pipeline._util.addresses import LOOPBACK, Host
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.web import (
    change_sets,
    dates,
    edits,
    features,
    findings,
    health,
    maplibre,
    overview,
    quarantine,
    rendering,
    search,
    tiles,
)
from osm_pipeline.web.host_names import OwnNamesOnly
from osm_pipeline.web.probes import probe_routes

_LOOPBACK = r"https?://(([\w-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
_TILE_PATHS = ("/tiles/", "/tiles.json", "/tilesets/", "/sea/", "/style.json")


def create_app(home: Home, dagster_url: str | None = None, host: Host = LOOPBACK) -> Starlette:
    folder, public_url = maplibre.local_folder(), (home.settings.public_url.map or "").rstrip("/")
    public = urlsplit(public_url)
    routes: list[BaseRoute] = [
        *probe_routes(home),
        Route("/", overview.overview),
        Route("/search", search.search),
        Route("/features/{osm_type}/{osm_id}", features.feature),
        Route("/change-sets", change_sets.listing),
        Route("/change-sets/{id}.csv", change_sets.changes_csv),
        Route("/change-sets/{id}", change_sets.change_set),
        Route("/changes", dates.changes),
        Route("/changes.csv", dates.changes_csv),
        Route("/osm-changesets/{id}", edits.osm_changeset),
        Route("/edits", edits.by_mapper_or_hashtag),
        Route("/findings", findings.listing),
        Route("/findings.csv", findings.listing_csv),
        Route("/findings/{id}", findings.finding),
        Route("/quarantine", quarantine.queue),
        Route("/quarantine/{id}", quarantine.case),
        Route("/health", health.health),
        Route("/problems", health.problems),
        Route("/problems.csv", health.problems_csv),
        Route("/revision.json", rendering.revision),
        Route("/freshness", rendering.freshness),
        Route("/extent.json", overview.extent),
        Route("/region.json", overview.region),
        Route("/style.json", tiles.style),
        Route("/tiles.json", tiles.tilejson),
        Route("/tiles/{z}/{x}/{y}.pbf", tiles.tile),
        Route("/sea/{z}/{x}/{y}.pbf", tiles.sea),
        Route("/tilesets/{name}/tiles.json", tiles.tilejson),
        Route("/tilesets/{name}/{z}/{x}/{y}.pbf", tiles.tile),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    if folder:
        routes.append(Mount(maplibre.LOCAL_ROOT, StaticFiles(directory=folder)))
    app = Starlette(
        routes=routes,
        middleware=[
            Middleware(_SecurityHeaders, outside="" if folder else f" {maplibre.CDN_ROOT}/"),
            Middleware(OwnNamesOnly, home=home, host=host),
            Middleware(_WithoutPrefix, prefix=public.path),
            Middleware(_TilesForOtherPages, origins=home.settings.serve.allowed_origins),
            Middleware(_OneValueEach),
        ],
        exception_handlers={HTTPException: rendering.failure, PipelineError: rendering.failure},
    )
    app.router.redirect_slashes = not public_url  # such a redirect would lead to the proxy's inner address
    app.state.site = rendering.Site(
        home.path,
        (home.settings.public_url.dagster or "").rstrip("/"),
        (dagster_url or "").rstrip("/"),
        public_url,
        public.path,
        maplibre.sources(folder, public.path),
    )
    return app


class _WithoutPrefix:
    """A proxy may pass the public URL's path on, or cut it off. Both reach the same routes."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope.get('path')}/".startswith(f"{self._prefix}/"):
            scope = {**scope, "path": scope["path"].removeprefix(self._prefix) or "/"}
        await self._app(scope, receive, send)


class _TilesForOtherPages:
    """Lets pages on loopback, and on the listed sites, read the tiles and nothing else."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        listed = [each.rstrip("/").lower() for each in origins]
        self._app = app
        self._shared = CORSMiddleware(
            app,
            listed,
            allow_headers=["*"],
            allow_origin_regex=_LOOPBACK,
            allow_private_network=True,
            expose_headers=["etag"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._shared if scope.get("path", "").startswith(_TILE_PATHS) else self._app)(
            scope, receive, send
        )


class _OneValueEach:
    """Refuses a query parameter with several values, of which a page would read only the last."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, query = self._app, QueryParams(scope.get("query_string", b""))
        if repeated := [name for name, value in query.multi_items() if value != query[name]]:
            fault = f"The address gives {repeated[0]} more than once, and it takes one value. Choose one."
            answer = await run_in_threadpool(rendering.failure, Request(scope), HTTPException(400, fault))
        await answer(scope, receive, send)


class _SecurityHeaders:
    """No inline script or style runs, whatever a name or a tag might smuggle into a page."""

    def __init__(self, app: ASGIApp, outside: str) -> None:
        self._app = app
        policy = (
            f"default-src 'none'; script-src 'self' blob:; worker-src blob:; connect-src 'self'{outside}; "
            f"style-src 'self'{outside}; img-src 'self' data: blob:; "
            "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
        )
        self._headers = [
            (b"content-security-policy", policy.encode()),
            (b"x-content-type-options", b"nosniff"),
            (b"referrer-policy", b"no-referrer"),
            (b"cache-control", b"no-cache"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *self._headers]
            await send(message)

        await self._app(scope, receive, send_with_headers)
