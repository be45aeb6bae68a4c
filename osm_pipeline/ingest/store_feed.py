"""Which feed belongs to a store, and whether it still fits. Light enough for `status` and the sensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, DamagedInput, WrongFeed
from osm_pipeline.lineage.removal_list import has_text_to_keep_out
from osm_pipeline.sources.download import Obtained, obtain
from osm_pipeline.sources.location import folder_name
from osm_pipeline.sources.replication import credentials
from osm_pipeline.sources.replication.feed import Feed, open_feed
from osm_pipeline.sources.replication.retry import FeedOptions, RetryAfter
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.state_file import Position, read_state

_QUICK_SECONDS = 8  # a sensor's tick may take one minute at most
_SAME_MOMENT = timedelta(seconds=20)
_MIRROR_LAG = timedelta(days=2)
_REMEDY = (
    "A sequence means nothing without its feed. Use the extract's own feed, "
    "or move to this one by time with `osm-pipeline switch-feed FEED`."
)


def feed_options(home: Home) -> FeedOptions:
    settings = home.settings.feed
    return FeedOptions(
        timeout_seconds=settings.timeout_seconds,
        retries=settings.retries,
        backoff_seconds=settings.backoff_seconds,
        cookie_file=home.path / settings.cookie_file if settings.cookie_file else None,
        max_unpacked_bytes=home.settings.limits.diff_unpacked_mb << 20,
        neighbourhood=home.path.parent,
    )


@contextmanager
def obtaining(
    home: Home, location: str, progress: Progress, options: FeedOptions | None = None
) -> Iterator[Obtained]:
    """A path or URL as a local file. After a failure, a download stays for the next try if it may."""
    obtained = obtain(location, home.cache, options or feed_options(home), partial(progress, "Downloading"))
    may_stay = False
    try:
        yield obtained
    except BaseException as error:
        may_stay = not (isinstance(error, DamagedInput) or has_text_to_keep_out(home))
        raise
    finally:
        if obtained.downloaded and not may_stay:
            obtained.path.unlink(missing_ok=True)


def retry_after_of(home: Home, feed: str) -> RetryAfter:
    return RetryAfter(home.cache / "retry-after" / folder_name(feed))


def forget_retry_after(home: Home) -> None:
    if (state := read_state(home)) and state.position.feed:
        retry_after_of(home, state.position.feed).forget()


def feed_at(home: Home, location: str, *, quick: bool = False, retry_after: RetryAfter | None = None) -> Feed:
    """`location` may be a recorded name, whose credentials the home has kept apart.

    A `quick` feed is for a monitor or a sensor: it tries once, and briefly.
    """
    options = feed_options(home)
    if quick:
        options = replace(options, retries=0, timeout_seconds=min(options.timeout_seconds, _QUICK_SECONDS))
    return open_feed(credentials.recall(home.credentials_file, location), home.cache, options, retry_after)


def feed_of(home: Home, position: Position, *, quick: bool = False) -> Feed:
    """The store's own feed. It sends no request before a Retry-After has passed, whoever met that."""
    if not position.feed or position.sequence is None:
        raise BadInput(
            "The store follows no feed." if not position.feed else "The store has no place in its feed.",
            "Give it one with `osm-pipeline switch-feed FEED`, or load again with --feed and --sequence.",
        )
    return feed_at(home, position.feed, quick=quick, retry_after=retry_after_of(home, position.feed))


def check_fit(feed: Feed, position: Position, head: FeedState) -> None:
    """Raises WrongFeed if the feed's timestamps show that its numbers are not the store's."""
    sequence, expected = position.sequence, position.feed_time
    if sequence is None or expected is None:
        return
    own = head if head.sequence == sequence else feed.state(sequence)
    if own and own.timestamp:
        passes_the_store = not head.timestamp or head.timestamp > expected - _MIRROR_LAG
        if position.may_overlap and own.timestamp < expected and passes_the_store:
            return  # replaying diffs is harmless; missing some is not
        if abs(own.timestamp - expected) > _SAME_MOMENT and not _lies_between_neighbours(feed, own, expected):
            raise WrongFeed(
                f"{feed.name} does not fit the store: its sequence {sequence} is of {_text(own.timestamp)}, "
                f"the store's of {_text(expected)}.",
                _REMEDY,
            )
    elif (
        head.sequence < sequence
        and head.timestamp
        and not expected - _MIRROR_LAG < head.timestamp <= expected
    ):
        raise WrongFeed(
            f"{feed.name} does not fit the store: it ends at sequence {head.sequence} of "
            f"{_text(head.timestamp)}, and the store is at {sequence} of {_text(expected)}.",
            _REMEDY,
        )


def _lies_between_neighbours(feed: Feed, own: FeedState, moment: datetime) -> bool:
    """An extract's header may give the time of its last edit rather than that of its state file."""
    assert own.timestamp
    later = moment > own.timestamp
    neighbour = feed.state(own.sequence + (1 if later else -1))
    if not neighbour or not neighbour.timestamp:
        return abs(moment - own.timestamp) < timedelta(days=1)
    return moment < neighbour.timestamp if later else moment > neighbour.timestamp


def _text(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
