"""Posts what waits in the outbox, and keeps what the webhook did not take for another try."""

import hashlib
import time
from collections.abc import Iterable

from filelock import FileLock, Timeout

from osm_pipeline._util.files import writing_in
from osm_pipeline.alerts.alert import Alert
from osm_pipeline.alerts.bodies import body_of, format_of
from osm_pipeline.alerts.outbox import editing_outbox, read_outbox
from osm_pipeline.config.home import Home
from osm_pipeline.config.service import AlertFormat
from osm_pipeline.errors import TryLater
from osm_pipeline.sources.replication.retry import seconds_until

TIMEOUT_SECONDS = 10
TRIED_AGAIN = "Check alerts.webhook. It is tried again."
_BODY_REFUSED = (400, 406, 413, 415, 422)


def post(home: Home, alerts: Iterable[Alert] = (), *, within: float = 30) -> int:
    """Adds these to the outbox, and says how many were posted. It begins no post after `within` seconds.

    Raises TryLater if the webhook did not take one.
    """
    webhook = str(home.settings.alerts.webhook)
    alert_format = home.settings.alerts.format or format_of(webhook)
    destination = hashlib.sha256(f"{alert_format} {webhook}".encode()).hexdigest()[:16]
    deadline = time.monotonic() + within
    with editing_outbox(home) as outbox:
        outbox.add(alerts)
        if outbox.destination != destination:
            outbox.waiting, outbox.refused = outbox.refused + outbox.waiting, []
            outbox.destination, outbox.not_before = destination, 0
    if not outbox.waiting:
        return 0
    with writing_in(home.path):
        try:
            with FileLock(home.path / "locks" / "webhook.lock", within):
                return _deliver(home, webhook, alert_format, deadline)
        except Timeout:  # another process is posting them
            return 0


def post_directly(home: Home, alert: Alert) -> None:
    """For when the outbox cannot be written. Nothing is remembered, and only a failed connection raises."""
    webhook = str(home.settings.alerts.webhook)
    _send(webhook, body_of(alert, home.settings.alerts.format or format_of(webhook)))


def _deliver(home: Home, webhook: str, alert_format: AlertFormat, deadline: float) -> int:
    tried, fault = set[str](), None
    while time.monotonic() < deadline:
        outbox = read_outbox(home)  # each time, since a removal may have changed the text
        if not (alert := next((each for each in outbox.waiting if each.incident not in tried), None)):
            break
        if seconds := seconds_until(outbox.not_before, outbox.noted_at):
            raise TryLater(f"The webhook has asked for no posts for another {seconds:.0f} s.", TRIED_AGAIN)
        tried.add(alert.incident)
        status, seconds = _send(webhook, body_of(alert, alert_format))
        _note_answer(home, alert.incident, status, seconds)
        if status in _BODY_REFUSED:
            fault = TryLater(
                f'The webhook refused an alert in the format "{alert_format}": it answered {status}.',
                "Check alerts.webhook and alerts.format. The alert is sent again when either changes.",
            )
        elif not 200 <= status < 300:
            fault = TryLater(f"The webhook did not take an alert: it answered {status}.", TRIED_AGAIN)
            # A server that fails on this body, or a firewall that blocks it, may still take the next.
            if seconds or status not in (403, 500):
                break
    if fault:
        raise fault
    return len(tried)


def _note_answer(home: Home, incident: str, status: int, retry_after: float) -> None:
    with editing_outbox(home) as outbox:
        if 200 <= status < 300:
            outbox.sent.append(incident)
        elif status in _BODY_REFUSED:
            outbox.refused += [each for each in outbox.waiting if each.incident == incident]
        else:
            if retry_after:
                outbox.not_before, outbox.noted_at = time.time() + retry_after, time.time()
            return
        outbox.waiting = [each for each in outbox.waiting if each.incident != incident]


def _send(webhook: str, body: object) -> tuple[int, float]:
    """Returns the status and the Retry-After. The reply's body is not read, as it may never end."""
    import requests

    from osm_pipeline.sources.replication.http import retry_after_seconds

    try:
        with requests.post(
            webhook, json=body, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as reply:
            return reply.status_code, retry_after_seconds(reply.headers)
    except (requests.RequestException, ValueError) as error:
        fault = type(error).__name__  # Its text would show the address, which is a secret.
    raise TryLater(f"The webhook took no alert: {fault}.", TRIED_AGAIN)
