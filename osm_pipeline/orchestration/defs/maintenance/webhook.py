"""Posts each incident once, and keeps those that could not be posted for another try."""

import hashlib
import time
from collections.abc import Iterable

import msgspec
import requests
from filelock import FileLock

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home
from osm_pipeline.config.service import AlertFormat
from osm_pipeline.errors import TryLater
from osm_pipeline.orchestration.defs.maintenance.alert_bodies import Alert, body_of, format_of
from osm_pipeline.sources.replication.http import retry_after_seconds
from osm_pipeline.sources.replication.retry import seconds_until

_REMEMBERED = 1000
_TIMEOUT_SECONDS = 10
_BODY_REFUSED = (400, 406, 413, 415, 422)
_TRIED_AGAIN = "Check alerts.webhook. It is tried again."


class _Outbox(msgspec.Struct):
    waiting: list[Alert] = []
    sent: list[str] = []
    refused: list[Alert] = []  # Sending the same body to the same address again would not help.
    destination: str = ""  # a hash of the address and the format
    not_before: float = 0  # by the webhook's Retry-After
    noted_at: float = 0  # when it sent that


def post(home: Home, webhook: str, alerts: Iterable[Alert]) -> int:
    """Says how many were posted. Raises TryLater if the webhook took fewer than all."""
    file = home.path / "alerts.json"
    alert_format = home.settings.alerts.format or format_of(webhook)
    destination = hashlib.sha256(f"{alert_format} {webhook}".encode()).hexdigest()[:16]
    with FileLock(home.path / "locks" / "alerts.lock"):
        try:
            outbox = msgspec.json.decode(file.read_bytes(), type=_Outbox)
        except (FileNotFoundError, msgspec.DecodeError):
            outbox = _Outbox()
        if outbox.destination != destination:
            outbox = _Outbox(outbox.refused + outbox.waiting, outbox.sent, destination=destination)
        for alert in alerts:
            if alert.incident not in (*outbox.sent, *(a.incident for a in outbox.waiting + outbox.refused)):
                outbox.waiting.append(alert)
        due = len(outbox.waiting)
        if not due:
            return 0
        try:
            _deliver(outbox, webhook, alert_format)
        finally:
            for kept in (outbox.waiting, outbox.sent, outbox.refused):
                del kept[:-_REMEMBERED]
            with atomic_write(file) as temporary:
                temporary.write_bytes(msgspec.json.encode(outbox))
    return due


def _deliver(outbox: _Outbox, webhook: str, alert_format: AlertFormat) -> None:
    if seconds := seconds_until(outbox.not_before, outbox.noted_at):
        raise TryLater(f"The webhook has asked for no posts for another {seconds:.0f} s.", _TRIED_AGAIN)
    fault = None
    for alert in list(outbox.waiting):
        reply = _send(webhook, body_of(alert, alert_format))
        status = reply.status_code
        if 200 <= status < 300:
            outbox.waiting.remove(alert)
            outbox.sent.append(alert.incident)
        elif status in _BODY_REFUSED:
            outbox.waiting.remove(alert)
            outbox.refused.append(alert)
            fault = TryLater(
                f'The webhook refused an alert in the format "{alert_format}": it answered {status}.',
                "Check alerts.webhook and alerts.format. The alert is sent again when either changes.",
            )
        else:
            fault = TryLater(f"The webhook did not take an alert: it answered {status}.", _TRIED_AGAIN)
            seconds = retry_after_seconds(reply.headers)
            outbox.not_before, outbox.noted_at = time.time() + seconds, time.time()
            # A server that fails on this body, or a firewall that blocks it, may still take the next.
            if seconds or status not in (403, 500):
                break
    if fault:
        raise fault


def _send(webhook: str, body: object) -> requests.Response:
    try:
        return requests.post(webhook, json=body, timeout=_TIMEOUT_SECONDS, allow_redirects=False)
    except (requests.RequestException, ValueError) as error:
        fault = type(error).__name__  # Its text would show the address, which is a secret.
    raise TryLater(f"The webhook took no alert: {fault}.", _TRIED_AGAIN)
