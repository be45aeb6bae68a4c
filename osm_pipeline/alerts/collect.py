"""Puts what has happened in the store into the outbox, and moves the outbox's position in the same write.

A writer does that when it opens the store, and when it finishes. So a new position is set before anything is
written, and the next writer makes up for one that was killed.
"""

import re
from collections.abc import Collection, Iterator

import duckdb
from msgspec.structs import replace

from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.plurals import counted
from osm_pipeline.alerts.alert import PREFIX, Alert, on_map
from osm_pipeline.alerts.events import KINDS
from osm_pipeline.alerts.incidents import incident_of_guards
from osm_pipeline.alerts.news import alert_of
from osm_pipeline.alerts.outbox import Outbox, Position, editing_outbox
from osm_pipeline.alerts.recent_changes import guards_said, jump_in_problems, last_guarded
from osm_pipeline.errors import OutOfStep, PipelineError, UsageError
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.lineage.removal_list import Removal, versions_in
from osm_pipeline.store.live import Store

_MOST_WAITING = 30  # of one kind. The last of them then takes in the later events.
_HEADING = re.compile(rf"(?:{PREFIX})?.*?(?=[:.]\s|$)", re.DOTALL)
# Dagster's checks cover what its own runs write.
_NEEDS_A_LOOK = """
    SELECT count(*) FROM change_set
    WHERE change_set_id >= ? AND run_id IS NULL AND (guard_findings NOT NULL OR problems_changed > 0)
"""


def collect(store: Store) -> list[str]:
    """Returns warnings, since no alert is worth a failed write."""
    home = store.home
    if not (home.settings.alerts.webhook or home.alerts_file.exists()):
        return []
    try:
        with editing_outbox(home) as outbox:
            if home.settings.alerts.webhook:
                _move_on(store, outbox)
            else:  # whoever sets a webhook again wants no backlog
                outbox.position, outbox.standing = None, {}
    except PipelineError as error:
        return [f"No alerts could be noted. {error.cause} {error.remedy}"]
    except duckdb.Error as error:  # it must not keep a repair from opening the store
        if is_interruption(error):
            raise
        return [f"No alerts could be noted: {str(error).splitlines()[0]}"]
    return []


def _move_on(store: Store, outbox: Outbox) -> None:
    now, marks = Cursor.newest(store), {}
    if outbox.position and (before := _in_history(store, outbox.position.cursor)):
        marks = outbox.position.marks
        outbox.waiting += _alarms(store, before.change_set_id + 1) if before != now else ()
    outbox.position = Position(str(now))
    for name in dict.fromkeys(store.home.settings.alerts.events):
        through = outbox.position.marks[name] = KINDS[name].newest_mark(store)
        after = marks.get(name, through)
        if after < through and (alert := alert_of(store, name, now, after, through)):
            _add_news(store, outbox, alert, now)


def _add_news(store: Store, outbox: Outbox, alert: Alert, now: Cursor) -> None:
    """While the webhook is down, the outbox must neither grow without end nor lose count of an event."""
    alike = [each for each in outbox.waiting if each.kind == alert.kind]
    last = alike[-1].news if len(alike) >= _MOST_WAITING else None
    if last and alert.news and last.through <= alert.news.after and _in_history(store, last.cursor):
        outbox.waiting.remove(alike[-1])
        alert = alert_of(store, alert.kind, now, last.after, alert.news.through) or alert
    outbox.waiting.append(alert)


def _alarms(store: Store, first: int) -> Iterator[Alert]:
    if not store.value(_NEEDS_A_LOOK, [first]):
        return
    state, root = store.save_state(), store.home.map_url
    if said := guards_said(store, state, first):
        newest, cases = last_guarded(store), counted(state.open_cases, "open case")
        said += [f"The quarantine has {cases}; see `osm-pipeline quarantine`."] if state.open_cases else []
        link = on_map(root, f"change-sets/{newest}")
        yield Alert.of(
            incident_of_guards(state, newest), "failed_check", f"A guard fired. {' '.join(said)}", link
        )
    if jump := jump_in_problems(store, state, first)[1]:
        yield Alert.of(f"unbuildable/{Cursor.newest(store)}", "failed_check", jump, on_map(root, "problems"))


def _in_history(store: Store, text: str) -> Cursor | None:
    """None for a store that was restored or replaced, in which the same ids mean other things."""
    try:
        (cursor := Cursor.parse(text)).check(store, "")
    except (OutOfStep, UsageError):
        return None
    return cursor


def clean_outbox(store: Store, removals: Collection[Removal]) -> None:
    """For a store that has had these removals. Events are read from it again."""
    if not store.home.alerts_file.exists():
        return
    names = Names(store.home, removals)

    def cleaned(alert: Alert) -> Alert:
        news, text = alert.news, alert.text
        cursor = news and _in_history(store, news.cursor)
        if news and cursor and (again := alert_of(store, alert.kind, cursor, news.after, news.through)):
            return again
        if news or versions_in(removals):  # an error may quote the data
            text = f"{_HEADING.findall(text)[0]}: [redacted]"
        return replace(alert, text=names.without_mentions(text), news=news and replace(news, events=[]))

    with editing_outbox(store.home) as outbox:
        outbox.waiting, outbox.refused = [*map(cleaned, outbox.waiting)], [*map(cleaned, outbox.refused)]
