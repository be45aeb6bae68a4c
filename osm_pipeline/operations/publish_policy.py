"""When a service renews the readers' copy. Copying a large store is slow, so not after every sequence."""

from datetime import datetime

from osm_pipeline.config.service import PublishSettings
from osm_pipeline.store.state_file import State

_REST_PER_SECOND_OF_COPYING = 9  # so that slow copies take at most a tenth of the time


def is_due(state: State, settings: PublishSettings, now: datetime) -> bool:
    if state.is_published:
        return False
    if state.published_at is None or state.published_at > now:  # the clock may have stepped back
        return True
    rested = (now - state.published_at).total_seconds()
    quiet = (now - (state.position.applied_at or now)).total_seconds() >= settings.quiet_seconds
    affordable = state.publish_seconds < 1 or rested >= _REST_PER_SECOND_OF_COPYING * state.publish_seconds
    return affordable and (quiet or rested >= settings.interval_seconds)
