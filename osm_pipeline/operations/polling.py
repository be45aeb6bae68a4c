"""When to ask the store's feed again. `update --follow` and the sensor both go by this.

A pause ends within a second if the store, a hold, the settings or the cookie file changes.
`feed.poll_seconds` fixes its length, but it still doubles for a feed that is expired or wrong, or has a gap.
"""

import time
from datetime import UTC, datetime, timedelta

import msgspec

from osm_pipeline._util.files import stamp_of
from osm_pipeline._util.interruption import stop_if_signalled
from osm_pipeline.config.home import Home
from osm_pipeline.errors import DiffsExpired, OnHold, OutOfStep, PipelineError, SequenceGap, StoreBusy
from osm_pipeline.ingest.store_feed import feed_of, feed_options, retry_after_of
from osm_pipeline.operations.feed_watch import fitting_head, note_failure, note_feed
from osm_pipeline.operations.outside_changes import outside_stamp
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.poll_interval import (
    LONGEST_PAUSE,
    USUAL_PAUSE,
    PollInterval,
    growing_pause,
)
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.stewardship.holds import active_hold
from osm_pipeline.store.state_file import State, read_state

# Telling a gap from expired diffs takes dozens of requests, and waiting seldom mends either.
_FIRST_PAUSE_OUT_OF_STEP = 900
_LONGEST_PAUSE_OUT_OF_STEP = 6 * 3600
_LOOK_AROUND_SECONDS = 1
_SHORTEST_STALL, _INTERVAL_OF_AN_UNKNOWN_FEED = 15 * 60, 24 * 3600


class Poll(msgspec.Struct):
    """Call `begin` before asking the feed, and then `found` or `failed`. With neither, it stays due."""

    feed: str = ""
    epoch: str = ""
    pace: PollInterval = msgspec.field(default_factory=PollInterval)
    place: str = ""  # of the store, at the last poll
    surroundings: str = ""
    asked_at: float = 0
    pause: float = 0
    failing_since: float | None = None

    @property
    def is_remote(self) -> bool:
        return "://" in self.feed

    def seconds_left(self, home: Home, state: State | None) -> float:
        """Zero once the pause is over, or something has changed that may give another outcome."""
        waited = time.time() - self.asked_at
        if waited < 0 or self._has_changed(home, state):
            return 0
        # Without a failure to report yet, the next poll goes ahead: the client refuses it, and says why.
        asked_for = retry_after_of(home, self.feed).seconds_left() if self.failing_since else 0
        return max(self.pause - waited, asked_for)

    def sleep(self, home: Home) -> None:
        """Until the next poll is due. A new Home each time picks up edited settings."""
        while seconds := self.seconds_left(Home(home.path), read_state(home)):
            stop_if_signalled()
            time.sleep(min(seconds, _LOOK_AROUND_SECONDS))
        stop_if_signalled()

    def begin(self, home: Home, state: State | None) -> None:
        if self._has_changed(home, state):
            self.failing_since = None
        self._move_to(state)
        self.surroundings, self.asked_at, self.pause = _surroundings(home, state), time.time(), 0

    def found(self, home: Home, state: State, feed: Feed, head: FeedState) -> None:
        """The feed has nothing beyond `state`."""
        self.observe(state, feed, head)
        note_feed(home, feed=state.position.feed, head=head, is_up=True, polled_at=datetime.now(UTC))
        self.failing_since = None
        own_pause = self.pace.pause(self.asked_at) if self.is_remote else USUAL_PAUSE
        self.pause = home.settings.feed.poll_seconds or own_pause

    def observe(self, state: State, feed: Feed, head: FeedState) -> None:
        """Learns the feed's rhythm."""
        self._move_to(state)
        self.pace.observe(feed, head, self.asked_at)

    def failed(self, home: Home, error: PipelineError) -> None:
        _note_failed_poll(home, error)
        self.asked_at = time.time()  # Retries can have taken minutes.
        self.failing_since = self.failing_since or self.asked_at
        waited, chosen = self.asked_at - self.failing_since, home.settings.feed.poll_seconds
        if not self.is_remote or isinstance(error, StoreBusy):
            self.pause = chosen or USUAL_PAUSE
        elif isinstance(error, OutOfStep):
            self.pause = max(chosen or _FIRST_PAUSE_OUT_OF_STEP, min(waited, _LONGEST_PAUSE_OUT_OF_STEP))
        else:
            self.pause = chosen or growing_pause(waited, USUAL_PAUSE, LONGEST_PAUSE)

    def stalls_at(self, home: Home, head: FeedState) -> datetime | None:
        """The moment from which a feed that still ends at `head` counts as stalled."""
        usual = max(_SHORTEST_STALL, 3 * max(self.pace.intervals, default=_INTERVAL_OF_AN_UNKNOWN_FEED))
        minutes = home.settings.sensor.stalled_after_minutes
        seconds = usual if minutes is None else 60 * minutes
        return head.timestamp + timedelta(seconds=seconds) if head.timestamp and seconds else None

    def _move_to(self, state: State | None) -> None:
        self.place = place_of(state)
        if state and (epoch := f"{state.store_id}/{state.position.epoch}") != self.epoch:
            self.epoch, self.pace = epoch, PollInterval()
        self.feed = (state.position.feed or "") if state else self.feed

    def _has_changed(self, home: Home, state: State | None) -> bool:
        return (place_of(state), _surroundings(home, state)) != (self.place, self.surroundings)


def _note_failed_poll(home: Home, error: PipelineError) -> None:
    """The lag grows behind a hold or a gap, so the feed is asked for its head all the same."""
    note_feed(home, polled_at=datetime.now(UTC))
    note_failure(home, error)
    if isinstance(error, OnHold | SequenceGap | DiffsExpired) and (state := read_state(home)):
        try:
            fitting_head(home, feed_of(home, state.position, quick=True), state.position)
            note_feed(home, is_up=isinstance(error, OnHold))
        except PipelineError as other:
            note_failure(home, other)


def place_of(state: State | None) -> str:
    return f"{state.store_id[:8]}/{state.position.change_set_id}" if state else ""


def _surroundings(home: Home, state: State | None) -> str:
    """What a person changes to get updates going again: a hold, the settings, a login or their own data."""
    hold = active_hold(home, (state.position.sequence or 0) + 1 if state else None)
    files = (home.settings_file, home.credentials_file, feed_options(home).cookie_file)
    return " ".join(
        map(str, [hold and hold.since, stamp_of(*filter(None, files)), *outside_stamp(home, state)])
    )
