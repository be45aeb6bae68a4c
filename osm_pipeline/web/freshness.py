"""How fresh the pages are, and whether anything holds updates up. Cheap enough to ask every few seconds."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from osm_pipeline._util.files import stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.operations.reading import open_published
from osm_pipeline.stewardship.holds import active_holds, describe_holds
from osm_pipeline.store.state_file import read_state


@dataclass(frozen=True)
class Published:
    change_set_id: int
    sequence: int | None
    source_time: datetime | None
    applied_at: datetime | None


@dataclass(frozen=True)
class Freshness:
    revision: str  # changes with each published copy
    state: str  # changes with each write to the store, and with each hold
    published: Published | None
    unpublished: int  # change sets that the store has, and the copy does not
    hold: str
    open_cases: int
    has_fault: bool


def freshness_of(home: Home) -> Freshness:
    revision, stamp, state = revision_of(home), stamp_of(home.state_file, home.hold_file), read_state(home)
    try:
        hold = describe_holds(active_holds(home))
    except PipelineError as error:
        hold = error.cause
    try:
        published = _published(home.path, revision)
    except PipelineError:  # the page says why
        published = None
    faults = state and (
        state.damage,
        state.rollback,
        state.failures,
        state.discrepancies,
        state.outgoing_error,
    )
    return Freshness(
        revision,
        stamp,
        published,
        unpublished=max(0, state.position.change_set_id - published.change_set_id)
        if state and published
        else 0,
        hold=hold,
        open_cases=state.open_cases if state else 0,
        has_fault=any(faults or ()),
    )


def revision_of(home: Home) -> str:
    try:
        stat = home.published_file.stat()
    except OSError:
        return "none"
    return f"{stat.st_ino}-{stat.st_mtime_ns}"


@lru_cache(maxsize=1)
def _published(home: Path, revision: str) -> Published:
    with open_published(Home(home)) as db:
        sql = "SELECT change_set_id, sequence, source_time, applied_at FROM replication_state"
        return Published(*db.rows(sql)[0])
