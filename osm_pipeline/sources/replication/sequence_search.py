"""Finding the sequence that belongs to a moment, with few requests."""

from datetime import datetime

from osm_pipeline.errors import DiffsExpired
from osm_pipeline.sources.replication.feed import Feed, widening_steps
from osm_pipeline.sources.replication.state import FeedState

# Timestamps can step back, so this many states after a candidate are checked as well.
_LOOK_AHEAD = 5


def find_sequence(feed: Feed, moment: datetime) -> FeedState:
    """The newest state whose timestamp is at or before `moment` (which must be timezone-aware).

    Long runs of missing state files can make the answer older than need be, but never too new.
    If every state is later, a feed with its whole history gives FeedState(0, None), and any
    other raises DiffsExpired.
    """
    head = feed.head()
    if head.timestamp is not None and head.timestamp <= moment:
        return head
    search = _Search(feed, moment, head.sequence)
    search.run()
    if search.best is not None:
        return search.best
    if feed.has_diff(1) or feed.has_diff(0):
        return FeedState(0, None)
    feed.refuse_if_denied(head)
    raise DiffsExpired(
        f"{feed.name} no longer reaches back to {moment.isoformat()}: those diffs have expired.",
        "Reload: load a newer extract, or use a feed that keeps more history.",
    )


class _Search:
    """Narrows the range between `best`, which is early enough, and the first state that is too late."""

    def __init__(self, feed: Feed, moment: datetime, head: int) -> None:
        self._feed = feed
        self._moment = moment
        self._head = head
        self._too_late = head
        self._seen: dict[int, FeedState | None] = {}
        self.best: FeedState | None = None

    @property
    def _early_enough(self) -> int:
        return -1 if self.best is None else self.best.sequence

    def run(self) -> None:
        self._bisect()
        while self._look_below_the_hole():
            self._bisect()
        sequence = self._too_late + 1
        while sequence < self._head and sequence <= max(self._too_late, self._early_enough) + _LOOK_AHEAD:
            self._probe(sequence)
            sequence += 1

    def _bisect(self) -> None:
        """Takes a missing state for the expired beginning, and goes on above it."""
        low = self._early_enough
        while self._too_late - low > 1:
            middle = (low + self._too_late) // 2
            self._probe(middle)
            if self._too_late != middle:
                low = middle

    def _look_below_the_hole(self) -> bool:
        """Whether there are states under the missing ones after all."""
        steps = widening_steps(self._too_late, self._early_enough + 1)
        return self._too_late > self._early_enough + 1 and any(map(self._probe, steps))

    def _probe(self, sequence: int) -> bool:
        """Narrow the range by one state. False if that state is missing or has no time."""
        if sequence not in self._seen:
            self._seen[sequence] = self._feed.state(sequence)
        state = self._seen[sequence]
        if state is None or state.timestamp is None:
            return False
        if state.timestamp <= self._moment:
            self.best = state
        else:
            self._too_late = min(self._too_late, sequence)
        return True
