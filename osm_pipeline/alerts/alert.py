"""One message for the webhook, as it is kept in `alerts.json`."""

from typing import Any, Self

import msgspec

PREFIX = "osm-pipeline: "
_LONGEST_TEXT = 4000

Event = dict[str, Any]


class News(msgspec.Struct, frozen=True):
    """The events of one kind between two marks, which are ids of findings or of change sets."""

    cursor: str  # the history in which the marks count
    after: int
    through: int
    total: int
    events: list[Event]  # as many as fit


class Alert(msgspec.Struct, frozen=True, omit_defaults=True):
    incident: str  # never has a user's text, since it is remembered after a removal
    kind: str
    text: str
    run_id: str | None
    url: str | None
    news: News | None = None

    @classmethod
    def of(cls, incident: str, kind: str, text: str, url: str | None, run_id: str | None = None) -> Self:
        """The text starts with a heading that quotes no data, and ends that with a colon or a full stop."""
        text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
        return cls(incident, kind, PREFIX + text, run_id, url)


def on_map(root: str | None, path: str) -> str | None:
    return root and f"{root}/{path}"
