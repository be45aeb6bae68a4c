"""Makes one alert of the events between two marks. Its size is bounded, and it says what it leaves out."""

import json

from osm_pipeline._util.plurals import counted
from osm_pipeline.alerts.alert import PREFIX, Alert, Event, News, on_map
from osm_pipeline.alerts.events import KINDS, Kind
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.store.live import Store

_MOST_BYTES = 90_000  # with the text, within the 100 kB at which many servers refuse a body
_LINES, _LONGEST_NAME, _LONGEST_SUMMARY = 5, 50, 160  # these fit into a chat message


def alert_of(store: Store, name: str, cursor: Cursor, after: int, through: int) -> Alert | None:
    kind, root = KINDS[name], store.home.map_url
    total, found = kind.between(store, after, through)
    if not total:
        return None
    lines = [f"{PREFIX}{counted(total, kind.noun)}:", *(_line(kind, each) for each in found[:_LINES])]
    lines += [f"and {total - _LINES:,} more."] if total > _LINES else []
    url = on_map(root, found[0]["path"] if total == 1 else kind.page(found))
    events, room = [], _MOST_BYTES
    for event in found:
        event["url"] = on_map(root, event.pop("path"))
        if (size := len(json.dumps(event)) + 2) <= room:
            events.append(event)
            room -= size
    news = News(str(cursor), after, through, total, events)
    return Alert(f"{name}/{cursor}/{after}-{through}", name, "\n".join(lines), None, url, news)


def _line(kind: Kind, event: Event) -> str:
    name = f' "{_short(event["name"])}"' if event["name"] else ""
    by = f", by {_short(', '.join(event['mappers']))}" if event["mappers"] else ""
    comment = f': "{_short(event["comments"][0])}"' if event["comments"] else ""
    summary = _short(kind.summary(event), _LONGEST_SUMMARY)
    return f"- {event['feature'] or 'No feature'}{name}: {summary}{by}{comment}"


def _short(text: str, longest: int = _LONGEST_NAME) -> str:
    """On one line, so that a mapper's text cannot pass for another event."""
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
