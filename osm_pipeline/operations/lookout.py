"""The alerts of `update`, which has no sensors and no checks. Without a webhook, it does nothing."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Self

from osm_pipeline._util.interruption import is_interruption
from osm_pipeline.alerts.alert import Alert, on_map
from osm_pipeline.alerts.courier import Courier, briefly, post_briefly
from osm_pipeline.alerts.incidents import incident_of_hold, incident_of_product
from osm_pipeline.alerts.troubles import Trouble, note_troubles
from osm_pipeline.alerts.webhook import post_directly
from osm_pipeline.config.home import Home
from osm_pipeline.errors import DiskFull, OnHold, PipelineError, TryLater
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.operations.polling import Poll
from osm_pipeline.operations.session import Session
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.stewardship.holds import active_holds
from osm_pipeline.store.state_file import State, read_state

_FAILURE, _STALL = "update/", "stalled/"


class Lookout:
    """Around a whole update. Tell it how each poll went. It notices for itself what ends the update."""

    def __init__(self, session: Session, *, is_following: bool) -> None:
        self._session, self._courier = session, Courier() if is_following else None
        self._home: Home | None = None  # as it last was with readable settings, if those had a webhook
        self._poll, self._posted_directly = Poll(), set[str]()

    def __enter__(self) -> Self:
        self._session.posts_alerts = False
        self._read_settings()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._session.posts_alerts = True
        if self._courier:
            self._courier.stop()
            self._courier = None
        if error and (is_interruption(error) or not isinstance(error, Exception)):
            return
        if error:
            self.failed(error)
        if self._home:
            self._session.notice(post_briefly(self._home))

    def found(self, head: int) -> None:
        self._look(None, head)

    def failed(self, error: BaseException) -> None:
        self._look(error, math.inf)

    def _read_settings(self) -> Home | None:
        with suppress(PipelineError):  # a mistake in them is just what must be posted
            home = self._session.home
            self._home = home if self._session.is_by_hand and home.settings.alerts.webhook else None
        return self._home

    def _look(self, error: BaseException | None, head: float) -> None:
        if not (home := self._read_settings()):
            return
        state, troubles, undecided = read_state(home), [], []
        if error and not isinstance(error, OnHold):
            troubles.append(_failure(home, state, error))
            undecided.append(_FAILURE)  # one failure may hide another
        try:
            troubles += _in_the_home(home, state, has_failed=bool(troubles)) if state else ()
            if state and head <= (state.position.sequence or 0):
                troubles += self._stall(home, state)
            else:
                undecided.append(_STALL)
        except PipelineError:  # the update meets the same fault
            undecided.append("")
        try:
            note_troubles(home, troubles, (*undecided,))
        except PipelineError as fault:
            self._session.notice([f"No alerts could be noted. {fault.cause} {fault.remedy}"])
            self._post_directly(home, troubles[:1] if _FAILURE in undecided else [])
        if self._courier:
            self._session.notice(self._courier.call(home))

    def _post_directly(self, home: Home, troubles: list[Trouble]) -> None:
        """A full disk stops the outbox too, and someone must hear of it."""
        for alert in (each.alert for each in troubles if not each.patience):
            if alert.incident not in self._posted_directly:
                self._posted_directly.add(alert.incident)
                self._session.notice(briefly(partial(post_directly, home, alert)))

    def _stall(self, home: Home, state: State) -> Iterator[Trouble]:
        position = state.position
        head = FeedState(position.sequence or 0, position.feed_time)
        self._poll.observe(state, feed_of(home, position, quick=True), head)
        if (stalls_at := self._poll.stalls_at(home, head)) and stalls_at < datetime.now(UTC):
            text = (
                f"Upstream stalled: the store is up to date at sequence {head.sequence}, "
                f"but the feed has had nothing new since {head.timestamp:%Y-%m-%d %H:%M} UTC."
            )
            yield _trouble(home, _STALL + _place_in_feed(state), text, is_passing=True)


def _failure(home: Home, state: State | None, error: BaseException) -> Trouble:
    name = type(error).__name__
    said = f"{error.cause} {error.remedy}" if isinstance(error, PipelineError) else f"{name}: {error}"
    is_passing = isinstance(error, TryLater) and not isinstance(error, DiskFull)
    heading, kind = ("Updates are stuck", "failed_check") if is_passing else ("update failed", "run_failure")
    incident = f"{_FAILURE}{name}/{_place_in_feed(state)}"
    return _trouble(home, incident, f"{heading}: {said}", kind, is_passing=is_passing)


def _in_the_home(home: Home, state: State, *, has_failed: bool) -> Iterator[Trouble]:
    """What `status --check` reports, but for what the next write mends and what `collect` tells."""
    from osm_pipeline.operations.status import status_of  # an update without a webhook is spared it

    now = status_of(home, state)
    for hold in active_holds(home, (now.sequence or 0) + 1):
        yield _trouble(home, incident_of_hold(hold), f"On hold: {hold.describe()}")
    failures: dict[str, list[str]] = {}
    for name, product in now.products.items():
        if product.error:
            said = f"The product {name} failed: {product.error}"
            failures.setdefault(incident_of_product(state, name), []).append(said)
    found = {incident: "\n".join(lines) for incident, lines in failures.items()}
    for incident, heading, text in (
        *((f"audit/{name}", "An audit failed", each.audit_finding) for name, each in now.products.items()),
        *((f"input/{name}", f"The input {name} failed", each.error) for name, each in now.inputs.items()),
        ("damage", "The store is damaged", None if has_failed else now.damage),
        ("rollback", "The store went back", now.rollback),
        ("region", "The region needs a look", now.region_alert),
        ("outgoing", "The outgoing folder is behind", now.outgoing_error),
        ("discrepancies", "The last reconciliation left discrepancies", now.discrepancies),
    ):
        found |= {incident: f"{heading}: {text}"} if text else {}
    yield from (_trouble(home, incident, text) for incident, text in found.items())
    if now.unfinished_removal:
        yield _trouble(home, "removal", now.unfinished_removal, is_passing=True)


def _trouble(
    home: Home, incident: str, text: str, kind: str = "failed_check", *, is_passing: bool = False
) -> Trouble:
    patience = 60 * home.settings.checks.max_lag_minutes if is_passing else 0
    return Trouble(Alert.of(incident, kind, text, on_map(home.map_url, "health")), patience)


def _place_in_feed(state: State | None) -> str:
    """A correction or a changed input does not move it, and so starts no new incident."""
    return f"{state.store_id[:8]}/{state.position.epoch}/{state.position.sequence}" if state else "empty"
