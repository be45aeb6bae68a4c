"""When a service renews the readers' copy: after every write, unless the settings ask for an interval."""

from datetime import datetime

from osm_pipeline.config.service import PublishSettings
from osm_pipeline.store.state_file import State


def is_due(state: State, settings: PublishSettings, now: datetime) -> bool:
    if state.is_published:
        return False
    if state.published_at is None or state.published_at > now:  # the clock may have stepped back
        return True
    quiet = abs(now - (state.position.applied_at or now)).total_seconds() >= settings.quiet_seconds
    return quiet or (now - state.published_at).total_seconds() >= settings.interval_seconds
