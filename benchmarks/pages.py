"""Times the map's search and lists over HTTP, after the real diffs and with the preset `quality`."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import requests

from benchmarks.commands import Commands
from benchmarks.report import heading, row
from benchmarks.workload import REAL, Workload
from osm_pipeline.config.home import Home
from osm_pipeline.operations.reading import open_published
from osm_pipeline.web.rendering import PAGE_ROWS

_ROUNDS, _LIMIT_SECONDS = 3, 1
_SETTINGS = """
presets = ["quality"]
tiles.enabled = false
neighbours.enabled = false

[[guards.watch]]
tags = { natural = "peak", name = "*" }
action = "quarantine"
"""
# What the pages are asked for: of each kind, the one with the most to show.
_SUBJECTS = """
    SELECT (SELECT count(*) FROM fact_feature) AS features,
           (SELECT mode(name) FROM fact_feature) AS name,
           (SELECT mode(tags['ref']) FROM all_highway) AS road_number,
           (SELECT mode(area.name) FROM all_highway JOIN dim_area AS area USING (area_key)) AS town,
           (SELECT mode(mapper) FROM feature_change_cause) AS mapper,
           (SELECT mode(osm_changeset) FROM feature_change_cause) AS upload,
           (SELECT mode(change_set_id) FROM feature_change_cause) AS change_set,
           (SELECT max(finding_id) FROM quality_finding) AS finding
"""


def report(scratch: Path, work: Workload) -> None:
    commands = Commands(scratch / "home")
    commands.load(work)
    Home(commands.home).settings_file.write_text(_SETTINGS)
    commands.run("refresh", "--no-publish")
    commands.run("update", "--until", REAL[-1])
    time_pages(Home(commands.home))


def time_pages(home: Home) -> None:
    with _served(home) as url, requests.Session() as session:
        session.trust_env = False  # no proxy
        session.get(f"{url}/freshness").raise_for_status()
        heading("median", "limit")
        for title, path in _pages(home).items():
            seconds = []
            for _ in range(_ROUNDS):
                started = time.perf_counter()
                session.get(url + path).raise_for_status()
                seconds.append(time.perf_counter() - started)
            row(title, statistics.median(seconds), _LIMIT_SECONDS, "s")


def _pages(home: Home) -> dict[str, str]:
    with open_published(home) as db:
        (most,) = db.records(_SUBJECTS)
    searches = {
        "a name": most["name"],
        "one letter": "a",
        "a road number": most["road_number"],
        "a name with its town": f"{most['name'].split()[0]} {most['town']}",
        "a bare number": "1",
    }
    pages = {
        f"search for {what}": f"/search?{urlencode({'q': text})}" for what, text in searches.items() if text
    }
    pages |= {
        "overview": "/",
        "change sets": "/change-sets",
        "the first load": "/change-sets/1",
        "the first load, a middle page": f"/change-sets/1?page={most['features'] // PAGE_ROWS // 2}",
        "the largest diff": f"/change-sets/{most['change_set']}",
        "by date, the last week": "/changes",
        "by date, all days": "/changes?from=1970-01-01",
        "open cases": "/quarantine",
        "closed cases": "/quarantine?closed=1",
        "health": "/health",
        "unbuildable features": "/problems",
        "findings": "/findings",
        "findings, last page": "/findings?page=999999",
        "roads cut off by an edit": "/findings?kind=road_island&from=1970-01-01",
    }
    if most["town"]:
        pages["findings in a town"] = f"/findings?{urlencode({'area': most['town']})}"
    if most["finding"]:
        pages["one finding"] = f"/findings/{most['finding']}"
    if most["mapper"]:
        pages["the busiest mapper"] = f"/edits?{urlencode({'mapper': most['mapper']})}"
        pages["the largest upload"] = f"/osm-changesets/{most['upload']}"
    return pages


@contextmanager
def _served(home: Home) -> Iterator[str]:
    command = [sys.executable, "-P", "-m", "osm_pipeline", "serve", "--home", str(home.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (url := re.search(r"http://\S+", server.stdout.readline() if server.stdout else "")):
                raise SystemExit("The map did not start.")
            yield url[0]
        finally:
            server.terminate()
