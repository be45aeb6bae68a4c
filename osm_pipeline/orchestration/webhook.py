"""Posts each incident once, and keeps those that could not be posted for another try."""

from collections.abc import Iterable

import msgspec
import requests
from filelock import FileLock

from osm_pipeline.errors import TryLater
from osm_pipeline.files import written_aside
from osm_pipeline.home import Home

_REMEMBERED = 1000
_TIMEOUT_SECONDS = 10


class Alert(msgspec.Struct, frozen=True):
    """The JSON that is posted. Chat services show `text`."""

    incident: str
    kind: str
    text: str
    run_id: str | None
    url: str | None


class _Outbox(msgspec.Struct):
    waiting: list[Alert] = []
    sent: list[str] = []


def post(home: Home, webhook: str, alerts: Iterable[Alert]) -> int:
    """Says how many were posted. Raises TryLater if the webhook took fewer than all."""
    file = home.path / "alerts.json"
    with FileLock(home.path / "locks" / "alerts.lock"):
        try:
            outbox = msgspec.json.decode(file.read_bytes(), type=_Outbox)
        except (FileNotFoundError, msgspec.DecodeError):
            outbox = _Outbox()
        for alert in alerts:
            if alert.incident not in (*outbox.sent, *(each.incident for each in outbox.waiting)):
                outbox.waiting.append(alert)
        due = len(outbox.waiting)
        try:
            while outbox.waiting:
                _deliver(webhook, outbox.waiting[0])
                outbox.sent.append(outbox.waiting.pop(0).incident)
        finally:
            if due:
                with written_aside(file) as aside:
                    kept = _Outbox(outbox.waiting[-_REMEMBERED:], outbox.sent[-_REMEMBERED:])
                    aside.write_bytes(msgspec.json.encode(kept))
    return due


def _deliver(webhook: str, alert: Alert) -> None:
    try:
        reply = requests.post(
            webhook, json=msgspec.to_builtins(alert), timeout=_TIMEOUT_SECONDS, allow_redirects=False
        )
        fault = None if 200 <= reply.status_code < 300 else f"it answered {reply.status_code}"
    except requests.RequestException as error:
        fault = type(error).__name__  # its text would show the address, which is a secret
    if fault:
        raise TryLater(f"The webhook took no alert: {fault}.", "Check alerts.webhook. It is tried again.")
