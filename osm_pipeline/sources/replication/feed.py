"""A replication feed: its head, its state files and its diffs, and what a missing diff means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from osm_pipeline._util.files import sha256_of
from osm_pipeline.errors import BadInput, DiffsExpired, FeedUnreachable, SequenceGap
from osm_pipeline.sources.location import feed_root, name_of
from osm_pipeline.sources.replication.credentials import CHECK_CREDENTIALS
from osm_pipeline.sources.replication.retry import (
    FEW_RETRIES,
    FailedAttempt,
    FeedOptions,
    RetryAfter,
    unreachable,
    with_retries,
)
from osm_pipeline.sources.replication.state import FeedState, ends_in_number, parse_state
from osm_pipeline.sources.replication.transport import (
    FolderTransport,
    HttpTransport,
    Transport,
    diff_path,
    sequence_path,
)

# How long a mirror, a cache or a copy into a folder may take to show a diff that has been announced.
_GRACE = timedelta(hours=1)
_MAY_BE_DENIED = f"The server answers 403, which can also mean that access is denied. {CHECK_CREDENTIALS}"
_FOLDER_BACKOFF_SECONDS = 0.1


@dataclass(frozen=True)
class DiffFile:
    """A change file on local disk. `source` is where it came from, fit for logs and lineage."""

    path: Path
    source: str
    sha256: str
    sequence: int
    timestamp: datetime | None


class Feed:
    """Threads may share one. Any method raises FeedUnreachable once its retries are used up."""

    def __init__(self, name: str, transport: Transport, options: FeedOptions) -> None:
        self.name = name
        self._transport = transport
        self._options = options

    def head(self) -> FeedState:
        """The newest state that the feed announces."""
        return with_retries(self._head, self._options)

    def state(self, sequence: int) -> FeedState | None:
        """None if the feed has no state file for this sequence."""
        return with_retries(lambda: self._state(sequence), self._options)

    def has_diff(self, sequence: int) -> bool:
        return with_retries(lambda: self._transport.has_diff(sequence), self._options)

    def fetch(self, sequence: int) -> DiffFile:
        """Get a diff. Raises DiffsExpired or SequenceGap if it is gone for good."""
        state = self.state(sequence)
        made_at = state.timestamp if state else None
        path = with_retries(lambda: self._local_diff(sequence, made_at), self._options)
        state = state or self.state(sequence)  # it may have come with a late diff
        source = f"{self.name}/{diff_path(sequence)}"
        return DiffFile(path, source, sha256_of(path), sequence, state.timestamp if state else None)

    def forget(self, sequence: int) -> None:
        """Drop the cached copy of a diff, if there is one."""
        self._transport.forget(sequence)

    def refuse_if_denied(self, head: FeedState) -> None:
        """Raises FeedUnreachable if the server shows its head, but answers 403 even for the newest diff."""
        if self._transport.answered_403 and not self.has_diff(head.sequence):
            raise FeedUnreachable(f"{self.name} gives its state.txt, but not its diffs.", _MAY_BE_DENIED)

    def _head(self) -> FeedState:
        data = self._transport.read_state("state.txt")
        if data is None:
            remedy = "Check that the feed is a replication folder: state.txt beside folders such as 000."
            raise unreachable(f"{self.name} has no state.txt.", remedy, FEW_RETRIES)
        head = self._parse(data, "state.txt")
        # A number that lost its last digits names an older sequence, whose own state file disagrees.
        if ends_in_number(data) and self._state(head.sequence) not in (None, head):
            raise unreachable(f"{self.name}/state.txt is half written: its number does not fit its time.")
        return head

    def _state(self, sequence: int) -> FeedState | None:
        relative = sequence_path(sequence, ".state.txt")
        data = self._transport.read_state(relative) if sequence >= 0 else None
        if data is None:
            return None
        state = self._parse(data, relative)
        if state.sequence != sequence:
            raise unreachable(f"{self.name}/{relative} gives sequence {state.sequence}, not {sequence}.")
        return state

    def _parse(self, data: bytes, relative: str) -> FeedState:
        try:
            return parse_state(data, f"{self.name}/{relative}")
        except BadInput as error:
            remedy = f"It may be being written: try again later. {error.remedy}"
            raise unreachable(error.cause, remedy) from None

    def _local_diff(self, sequence: int, made_at: datetime | None) -> Path:
        path = self._transport.local_diff(sequence, made_at)
        if path is None:
            raise self._explain_missing(sequence)
        if self._transport.is_half_written(path) and self._may_be_arriving(sequence, path):
            remedy = "Try again later. If nothing is writing that file, put a whole copy in its place."
            raise unreachable(
                f"{self.name} announces sequence {sequence}, but {path} is half written.", remedy
            )
        return path

    def _may_be_arriving(self, sequence: int, path: Path) -> bool:
        """Either just announced, or the newest and begun. The parser says what is wrong with any other."""
        if _is_recent(self._state(sequence)):
            return True
        return sequence >= self._head().sequence and not (path.exists() and path.stat().st_size == 0)

    def _explain_missing(self, sequence: int) -> FailedAttempt:
        """Tell a late diff from a hole and from an expired one, by what the feed has around it."""
        head = self._head().sequence
        if sequence > head:
            cause = f"{self.name} ends at sequence {head}, and has no sequence {sequence} yet."
            return unreachable(cause, "Try again later.", 0)
        has_diff = self._transport.has_diff
        later = next(filter(has_diff, widening_steps(sequence, head)), None)
        own_state = self._state(sequence)
        doubt = f" {_MAY_BE_DENIED}" if self._transport.answered_403 else ""
        if later is None or _is_recent(own_state):
            cause = f"{self.name} announces sequence {sequence}, but its diff is not there yet."
            return unreachable(cause, f"Try again later.{doubt}")
        only_one_missing = later == sequence + 1 and (own_state or self._state(sequence - 1)) is not None
        if only_one_missing or any(map(has_diff, widening_steps(sequence, 0))):
            gap = SequenceGap(
                f"{self.name} has a gap: sequence {sequence} is missing, though {later} is there.",
                f"Have {diff_path(sequence)} put back, or load a newer extract. "
                f"A diff cannot be skipped.{doubt}",
            )
            return FailedAttempt(gap)
        expired = DiffsExpired(
            f"{self.name} no longer keeps sequence {sequence}: it has expired, and the feed is at {head}.",
            f"Reload: load a newer extract, then update from there.{doubt}",
        )
        return FailedAttempt(expired, FEW_RETRIES)


def _is_recent(state: FeedState | None) -> bool:
    if state is None or state.timestamp is None:
        return False
    return abs(datetime.now(UTC) - state.timestamp) < _GRACE


def widening_steps(start: int, end: int) -> Iterator[int]:
    """Sequences after `start` up to and including `end`, in either direction, ever further apart."""
    direction = 1 if end > start else -1
    distance = 1
    while distance < abs(end - start):
        yield start + direction * distance
        distance = distance + 1 if distance < 4 else distance * 2
    if end != start:
        yield end


def feed_name(location: str) -> str:
    """One spelling for each feed, without credentials: an absolute path or a bare URL."""
    return name_of(feed_root(location))


def open_feed(
    location: str, cache: Path, options: FeedOptions, retry_after: RetryAfter | None = None
) -> Feed:
    """A feed in a folder or on a server. Nothing is read or created until it is used."""
    root = feed_root(location)
    if isinstance(root, Path):
        # Only a file caught in mid-write is worth waiting for in a folder.
        brief = replace(
            options,
            retries=min(options.retries, FEW_RETRIES),
            backoff_seconds=min(options.backoff_seconds, _FOLDER_BACKOFF_SECONDS),
        )
        return Feed(str(root), FolderTransport(root, options), brief)
    return Feed(root.name, HttpTransport(root, cache, options, retry_after), options)
