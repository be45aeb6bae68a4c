"""From a request to the store, and from results to a response."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response, StreamingResponse

from osm_pipeline._util.quoting import write_csv
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store.database import Database
from osm_pipeline.store.user_queries import run_query
from osm_pipeline.web.freshness import freshness_of, revision_of
from osm_pipeline.web.host_names import reachable
from osm_pipeline.web.wording import FILTERS

PAGE_ROWS = 50
MAX_SHAPES = 20 * PAGE_ROWS

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("osm_pipeline.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(FILTERS)


@dataclass(frozen=True)
class Site:
    home_path: Path
    public_dagster_url: str
    own_dagster_url: str  # as this machine knows it
    public_url: str
    prefix: str  # the public URL's path, with which every link starts
    maplibre: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Pager:
    number: int
    total_rows: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * PAGE_ROWS

    @property
    def last(self) -> int:
        return max(1, -(-self.total_rows // PAGE_ROWS))

    @property
    def window(self) -> str:
        return f"LIMIT {PAGE_ROWS} OFFSET {self.offset}"

    @property
    def drawn(self) -> range:
        """The rows that the map draws, which include those of this page."""
        first = self.offset - self.offset % MAX_SHAPES
        return range(first, min(first + MAX_SHAPES, self.total_rows))


def home_of(request: Request) -> Home:
    """A new one for each request, so that edited settings show."""
    return Home(request.app.state.site.home_path)


def base_url(request: Request) -> str:
    """The map's address, for other programs."""
    return str(request.app.state.site.public_url or request.base_url).rstrip("/")


def dagster_url(request: Request) -> str:
    """Empty if there is none that this visitor can reach."""
    site: Site = request.app.state.site
    return site.public_dagster_url or reachable(site.own_dagster_url, request.scope)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(request.app.state.site.prefix + path, 303)


def published(request: Request) -> Database:
    # Noted first: a copy that is published during the request must count as newer than the page.
    request.state.revision = revision_of(home_of(request))
    return open_published(home_of(request))


def whole_number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,16}", text):
        raise HTTPException(404, f"{text!r} is not a number that this address takes.")
    return int(text)


def pager_of(request: Request, total_rows: int, default: int = 1) -> Pager:
    asked = whole_number(request.query_params.get("page") or str(default))
    return Pager(min(max(asked, 1), Pager(1, total_rows).last), total_rows)


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    values.setdefault("overlay", None)
    values["base_url"], values["dagster_url"] = base_url(request), dagster_url(request)
    values["fresh"] = fresh = freshness_of(home_of(request))
    values["revision"] = getattr(request.state, "revision", fresh.revision)
    html = _TEMPLATES.get_template(template).render(request=request, site=request.app.state.site, **values)
    return HTMLResponse(html, status)


def csv_download(db: Database, name: str, query: str, parameters: dict[str, Any] | None = None) -> Response:
    return csv_of(name, *run_query(db, query, parameters))


def csv_of(name: str, columns: list[str], rows: Iterable[tuple[Any, ...]]) -> Response:
    """Goes through a temporary file, so that a slow reader holds neither memory nor the connection."""
    text = TextIOWrapper(TemporaryFile(), encoding="utf-8-sig", newline="")  # noqa: SIM115 (closed once sent)
    write_csv(text, columns, rows)
    text.seek(0)

    def chunks() -> Iterator[bytes]:
        with text:
            yield from iter(lambda: text.buffer.read(1 << 16), b"")

    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks(), media_type="text/csv", headers=headers)


def revision(request: Request) -> Response:
    return JSONResponse(revision_of(home_of(request)))


def freshness(request: Request) -> Response:
    """The bar above every page, which polls it to learn that there is something newer to show."""
    return page(request, "freshness.html")


def failure(request: Request, error: Exception) -> Response:
    waiting = isinstance(error, PipelineError) and not home_of(request).published_file.exists()
    if isinstance(error, HTTPException):
        is_bare = error.detail == "Not Found"
        status, lines = (
            error.status_code,
            ["The map has no page at this address." if is_bare else error.detail],
        )
        title = "Nothing here" if status == 404 else "That cannot be shown"
    else:
        status, title, lines = 503, "The store cannot be read", str(error).splitlines()
    if request.url.path.endswith((".json", ".pbf")):
        return JSONResponse({"error": " ".join(lines)}, status)
    return page(request, "waiting.html" if waiting else "failure.html", status, title=title, lines=lines)
