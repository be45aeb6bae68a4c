"""How long to leave a feed alone, going by when it has published. Times are seconds since 1970."""

from contextlib import suppress
from itertools import pairwise

import msgspec

from osm_pipeline.errors import FeedUnreachable
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.state import FeedState

USUAL_PAUSE = 30
LONGEST_PAUSE = 3600
_SHORTEST_PAUSE = 5
_LONGEST_WHILE_DUE = 600
_LONGEST_FOR_A_FAST_FEED = 900
_INTERVALS_KEPT = 3


def growing_pause(waited: float, shortest: float, longest: float) -> float:
    """A quarter of the wait so far, so that the end of a short wait is noticed soon."""
    return max(shortest, min(waited / 4, longest))


class PollInterval(msgspec.Struct):
    """What is known of one feed's rhythm."""

    head: FeedState | None = None
    seen_at: float = 0  # when this head was first seen
    intervals: list[float] = []  # between the latest states, oldest first

    def observe(self, feed: Feed, head: FeedState, now: float) -> None:
        """Asks the feed for earlier states only the first time. After that, the heads give the intervals."""
        if self.head and (head == self.head or head.sequence < self.head.sequence):
            return
        states = [self.head, head] if self.head else [*_states_before(feed, head), head]
        for earlier, later in pairwise(states):
            if earlier.timestamp and later.timestamp and earlier.timestamp < later.timestamp:
                steps = max(1, later.sequence - earlier.sequence)
                self.intervals.append((later.timestamp - earlier.timestamp).total_seconds() / steps)
        self.head, self.seen_at, self.intervals = head, now, self.intervals[-_INTERVALS_KEPT:]

    def pause(self, now: float) -> float:
        """The wait after finding nothing new at `now`."""
        if not (self.head and self.head.timestamp and self.intervals):
            return growing_pause(now - self.seen_at, USUAL_PAUSE, _LONGEST_FOR_A_FAST_FEED)
        # The shortest, since one outage must not make a minutely feed look like an hourly one.
        interval = min(self.intervals)
        shortest = growing_pause(interval, _SHORTEST_PAUSE, USUAL_PAUSE)
        due = min(self.head.timestamp.timestamp(), self.seen_at) + interval  # The feed's clock may be ahead.
        if now < due:
            return max(shortest, min(due - now, LONGEST_PAUSE))
        if now < due + interval:  # Geofabrik publishes hours after the time in the state file.
            longest: float = _LONGEST_WHILE_DUE
        else:
            longest = min(max(interval, _LONGEST_FOR_A_FAST_FEED), LONGEST_PAUSE)
        # A feed that replays the past is always overdue, so only the time spent watching it counts.
        return growing_pause(now - max(due, self.seen_at), shortest, longest)


def _states_before(feed: Feed, head: FeedState) -> list[FeedState]:
    states: list[FeedState] = []
    with suppress(FeedUnreachable):  # A damaged old state file must not stop the updates.
        for back in (1, 2):
            if state := feed.state(head.sequence - back):
                states.insert(0, state)
    return states
