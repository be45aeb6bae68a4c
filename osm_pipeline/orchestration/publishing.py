"""When a run renews the readers' copy. A copy of a large store is slow, so not after every sequence."""

from datetime import UTC, datetime

from osm_pipeline.service_settings import PublishSettings
from osm_pipeline.store.live import Store
from osm_pipeline.store.published import publish
from osm_pipeline.store.state_file import State

_REST_PER_SECOND_OF_COPYING = 9  # so that copying takes at most a tenth of the time


def is_due(state: State, settings: PublishSettings, now: datetime) -> bool:
    if state.is_published:
        return False
    if state.published_at is None or state.published_at > now:  # the clock may have stepped back
        return True
    rested = (now - state.published_at).total_seconds()
    quiet = (now - (state.position.applied_at or now)).total_seconds() >= settings.quiet_seconds
    return rested >= _REST_PER_SECOND_OF_COPYING * state.publish_seconds and (
        quiet or rested >= settings.interval_seconds
    )


def publish_if_due(store: Store) -> None:
    if is_due(store.save_state(), store.home.settings.publish, datetime.now(UTC)):
        publish(store)
