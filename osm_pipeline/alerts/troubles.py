"""Turns troubles that last into alerts: once for each, and again if it returns after it has ended."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from osm_pipeline.alerts.alert import Alert
from osm_pipeline.alerts.outbox import Standing, editing_outbox
from osm_pipeline.config.home import Home


@dataclass(frozen=True)
class Trouble:
    alert: Alert
    patience: float = 0  # the seconds for which it must last


def note_troubles(home: Home, troubles: Iterable[Trouble], undecided: tuple[str, ...] = ()) -> None:
    """Any other trouble has ended, unless its incident starts with one of `undecided`."""
    now, found = time.time(), {each.alert.incident: each for each in troubles}
    with editing_outbox(home) as outbox:
        for incident in [*outbox.standing]:
            is_over = incident not in found and not incident.startswith(undecided)
            if is_over and outbox.standing.pop(incident).is_told and incident not in outbox.ended:
                outbox.ended.append(incident)
        for incident, trouble in found.items():
            standing = outbox.standing.setdefault(incident, Standing(now))
            standing.since = min(standing.since, now)  # the clock may have stepped back
            if not standing.is_told and now - standing.since >= trouble.patience:
                standing.is_told = True
                name = f"{incident} since {standing.since}" if incident in outbox.ended else incident
                outbox.add([replace(trouble.alert, incident=name)])
