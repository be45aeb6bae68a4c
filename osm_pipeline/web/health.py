"""The pages that say whether the store is well."""

import time
from datetime import timedelta
from functools import lru_cache

from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline._util.files import stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.lineage.history import last_shapes
from osm_pipeline.lineage.listings import changes_query
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.operations.status import Status, status
from osm_pipeline.store.state_file import read_state
from osm_pipeline.web import commands
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import csv_download, home_of, page, pager_of, published

_TREND_RUNS, _ASK_EVERY_SECONDS = 40, 60
_FIRST_PROBLEMS = 5
_PROBLEMS = """
    SELECT osm_type || '/' || osm_id AS element, class_key, name, problem, detail
    FROM feature_problem ORDER BY admin_level NULLS LAST, name IS NULL, feature_key
"""


def health(request: Request) -> Response:
    home = home_of(request)
    with published(request) as db:
        by_reason = changes_query(by="reason")
        fields = {
            "trend": db.records(f"FROM reconciliation ORDER BY reconciliation_id DESC LIMIT {_TREND_RUNS}"),
            "reasons": db.records(by_reason.sql, by_reason.parameters),
            "kinds": db.rows("SELECT problem, count(*) FROM feature_problem GROUP BY 1 ORDER BY 2 DESC, 1"),
            "problems": db.records(f"{_PROBLEMS} LIMIT {_FIRST_PROBLEMS}"),
        }
    now = _status(home)
    alerts = now.alerts(timedelta(minutes=home.settings.checks.max_lag_minutes)) if now else []
    resume = commands.resume(request) if now and now.hold else []
    return page(request, "health.html", 200, now=now, alerts=alerts, commands=resume, **fields)


def _status(home: Home) -> Status | None:
    # Given no state, `status` would open the live store, and lock the pipeline out.
    if not (state := read_state(home)):
        return None
    if "://" not in (state.position.feed or ""):
        return status(home, state=state)
    stamp = stamp_of(home.state_file, home.hold_file, home.settings_file)
    return _recent_status(home, stamp, time.monotonic() // _ASK_EVERY_SECONDS)


@lru_cache(maxsize=1)
def _recent_status(home: Home, *until_changed: object) -> Status | None:
    """Or visitors could make the feed's server shut the pipeline out."""
    return status(home, state=state) if (state := read_state(home)) else None


def problems(request: Request) -> Response:
    with published(request) as db:
        pager = pager_of(request, db.value("SELECT count(*) FROM feature_problem"))
        rows = db.records(f"{_PROBLEMS} {pager.window}")
        overlay = Overlay()
        for key, shape in last_shapes(db, [parse_reference(row["element"]) for row in rows]).items():
            overlay.add("broken", shape, key)
    return page(request, "problems.html", problems=rows, pager=pager, overlay=overlay)


def problems_csv(request: Request) -> Response:
    with published(request) as db:
        return csv_download(db, "problems.csv", _PROBLEMS)
