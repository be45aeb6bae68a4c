"""The file `alerts.json`: what waits for the webhook, and all that keeps an alert from being posted twice.

Once 30 posts of one kind of event wait, the last takes in the later events. Of the alerts whose body was
refused, the newest 100 are kept for another address or format.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from filelock import FileLock

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.alerts.alert import Alert
from osm_pipeline.config.home import Home

_REMEMBERED, _MOST_REFUSED = 1000, 100
_LOCK_SECONDS = 10


class Position(msgspec.Struct):
    """How far the store's history has been turned into alerts."""

    cursor: str
    marks: dict[str, int] = {}  # for each kind of event that is switched on


class Standing(msgspec.Struct):
    since: float
    is_told: bool = False


class Outbox(msgspec.Struct):
    waiting: list[Alert] = []
    sent: list[str] = []
    refused: list[Alert] = []  # Sending the same body to the same address again would not help.
    destination: str = ""  # a hash of the address and the format
    not_before: float = 0  # by the webhook's Retry-After
    noted_at: float = 0  # when it sent that
    position: Position | None = None
    standing: dict[str, Standing] = {}  # the troubles that `update` found at its last look
    ended: list[str] = []  # those that it has told of, and that have ended since

    def add(self, alerts: Iterable[Alert]) -> None:
        """Leaves out those whose incident is known."""
        for alert in alerts:
            if alert.incident not in (*self.sent, *(each.incident for each in self.waiting + self.refused)):
                self.waiting.append(alert)


def read_outbox(home: Home) -> Outbox:
    try:
        return msgspec.json.decode(home.alerts_file.read_bytes(), type=Outbox)
    except (FileNotFoundError, msgspec.DecodeError):
        return Outbox()


@contextmanager
def editing_outbox(home: Home) -> Iterator[Outbox]:
    """Nobody posts within this block, so a writer never waits for the webhook."""
    with writing_in(home.path), FileLock(home.path / "locks" / "alerts.lock", _LOCK_SECONDS):
        outbox = read_outbox(home)
        before = msgspec.json.encode(outbox)
        yield outbox
        for kept in (outbox.waiting, outbox.sent, outbox.ended):
            del kept[:-_REMEMBERED]
        del outbox.refused[:-_MOST_REFUSED]
        if (after := msgspec.json.encode(outbox)) != before:
            with atomic_write(home.alerts_file) as temporary:
                temporary.write_bytes(after)
