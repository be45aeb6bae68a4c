"""Fills the inbox from the feed of OSM changesets, or from a file. Neither needs the store.

A file of the feed that is late or damaged is asked for again, for up to a week.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import islice

from filelock import FileLock, Timeout

from osm_pipeline._util.files import scratch_file, writing_in
from osm_pipeline._util.plurals import counted
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, FeedUnreachable, PipelineError
from osm_pipeline.ingest.changesets.inbox import OPEN_SECONDS, Inbox, open_inbox
from osm_pipeline.ingest.changesets.progress import changeset_feed
from osm_pipeline.ingest.store_feed import obtaining
from osm_pipeline.sources.replication.changeset_feed import ChangesetFeed

_POLL_SECONDS = 5
_PAUSE_FACTOR, _LONGEST_PAUSE = 30, 900  # a feed that has wasted time is left alone so many times as long
_FILES_A_DAY = 1440
_AT_ONCE = 4  # requests, as each file is small and lies behind a redirect
_FAILURES_IN_AN_OUTAGE = 8  # in a row
_LONGEST_GAP = 60  # going back, more missing files than this are the feed's beginning
_HOUR, _WEEK = 3600, 7 * 86_400
_LARGE_DUMP_BYTES = 20 << 20
_BATCH = 10_000


def poll_briefly(home: Home, seconds: float = 0, progress: Progress = silent) -> list[str]:
    """Reads the feed, if there is one, for `seconds` or at least a few. It only ever returns warnings."""
    if not home.settings.changesets.feed:
        return []
    # Of two overlapping updates, the later one should not join in a long catch-up.
    turn = FileLock(home.path / "locks" / "changesets.lock", timeout=0)
    try:
        with writing_in(home.path / "locks"), suppress(Timeout), turn, open_inbox(home) as inbox:
            if 0 < (inbox.recall("retry_at") or 0) - time.time() <= _LONGEST_PAUSE:
                return []
            began, feed = time.time(), changeset_feed(home, _POLL_SECONDS)
            try:
                return _Reading(home, feed, inbox, max(seconds, _POLL_SECONDS), progress).run()
            except PipelineError:
                if (wasted := time.time() - began) > 1:
                    inbox.remember(retry_at=time.time() + min(wasted * _PAUSE_FACTOR, _LONGEST_PAUSE))
                raise
    except PipelineError as error:
        return [f"The feed of OSM changesets failed, which holds up no diff: {error.cause} {error.remedy}"]
    return []


def catch_up(home: Home) -> list[str]:
    with open_inbox(home, home.settings.store.lock_wait_seconds) as inbox:
        return _Reading(home, changeset_feed(home), inbox, math.inf, silent).run()


def read_dump(home: Home, location: str, source_time: datetime | None, progress: Progress) -> None:
    """A large dump would not fit, so of those only what the store has or may yet get is kept."""
    from osm_pipeline.sources.files.changeset_file import read_changesets

    patience = home.settings.store.lock_wait_seconds
    with obtaining(home, location, progress) as file, open_inbox(home, patience) as inbox:
        touching, read = {id for (id,) in inbox.db.execute("SELECT id FROM touching")}, 0
        is_large = source_time and file.path.stat().st_size > _LARGE_DUMP_BYTES
        passed = source_time.timestamp() - OPEN_SECONDS if source_time and is_large else 0

        def is_wanted(id: int, closed_at: datetime | None) -> bool:
            nonlocal read
            read += 1
            return id in touching or not closed_at or closed_at.timestamp() > passed

        changesets = read_changesets(file.path, file.source, is_wanted)
        while batch := [*islice(changesets, _BATCH)]:
            inbox.put(batch)
            progress("Reading OSM changesets", read, None)
    if not read:
        raise BadInput(
            f"{file.source} holds no OSM changesets.", "Give a file such as changesets-latest.osm.bz2."
        )


class _Reading:
    """One turn at the feed. Each file from the inbox's `oldest` to its `newest` was read, or is a gap."""

    def __init__(
        self, home: Home, feed: ChangesetFeed, inbox: Inbox, seconds: float, progress: Progress
    ) -> None:
        self._home, self._feed, self._inbox, self._progress = home, feed, inbox, progress
        self._deadline, self._head = time.monotonic() + seconds, feed.head()
        self._faults: dict[int, PipelineError] = {}

    def run(self) -> list[str]:
        """Returns warnings."""
        inbox, head = self._inbox, self._head
        if inbox.recall("feed") != self._feed.name:
            inbox.close_gaps([sequence for sequence, _, _ in inbox.gaps()])
        if inbox.recall("feed") != self._feed.name or inbox.recall("newest") > head + 1:
            inbox.remember(feed=self._feed.name, began=head, newest=head, oldest=head + 1)
        known = {sequence for sequence, _, _ in inbox.gaps()}
        self._read_new()
        self._look_back()
        warnings = self._retry_gaps()
        if newest := self._faults.get(head + 1):
            raise newest
        if faults := [error for sequence, error in self._faults.items() if sequence not in known]:
            warnings.append(
                f"{counted(len(faults), 'file')} of OSM changesets could not be read, which holds up no "
                f"diff. The next update asks again. {faults[0].cause}"
            )
        return warnings

    def _read_new(self) -> None:
        for sequence, was_read in self._read(range(self._inbox.recall("newest") + 1, self._head + 2)):
            if was_read or sequence <= self._head:
                self._inbox.open_gaps([] if was_read else [sequence])
                self._inbox.remember(newest=sequence)

    def _look_back(self) -> None:
        """From where it first began, as far as the setting says."""
        inbox, days = self._inbox, self._home.settings.changesets.look_back_days
        first, oldest = max(0, inbox.recall("began") - round(days * _FILES_A_DAY)), inbox.recall("oldest")
        for sequence, was_read in self._read(range(oldest - 1, first - 1, -1)):
            if was_read or sequence in self._faults:
                inbox.open_gaps(range(sequence + was_read, oldest))
                inbox.remember(oldest=(oldest := sequence))
            elif oldest - sequence > _LONGEST_GAP:
                inbox.remember(oldest=0)
                break
            elif sequence == first:
                inbox.remember(oldest=first)

    def _retry_gaps(self) -> list[str]:
        """At each turn in their first hour, and then hourly for a week."""
        now, gaps = time.time(), self._inbox.gaps()
        since = {sequence: noticed_at for sequence, noticed_at, _ in gaps}
        is_patient, lost = math.isinf(self._deadline), []
        due = [each for each, first, last in gaps if is_patient or now - first < _HOUR or now - last > _HOUR]
        for sequence, was_read in self._read(due):
            if not was_read and now - since[sequence] < _WEEK:
                self._inbox.open_gaps([sequence])
                continue
            self._inbox.close_gaps([sequence])
            lost += [] if was_read else [sequence]
        given_up = (
            f"After a week, {self._feed.name} still lacks {counted(len(lost), 'file')}, such as {each}. "
            "`osm-pipeline changesets DUMP` fills in their comments."
            for each in lost[:1]
        )
        return [*given_up]

    def _read(self, sequences: Sequence[int]) -> Iterator[tuple[int, bool]]:
        """Puts these files into the inbox while there is time, and says of each whether that worked."""
        failures = 0
        for done, (sequence, download) in enumerate(self._downloads(sequences), start=1):
            was_read = False
            try:
                if (data := download.result()) is not None:
                    self._put(sequence, data)
                    was_read = True
                    self._faults.pop(sequence, None)
                failures = 0
            except (FeedUnreachable, BadInput) as error:
                self._faults[sequence], failures = error, failures + 1
            if done > _AT_ONCE:
                self._progress("Reading OSM changesets", done, len(sequences))
            yield sequence, was_read
            if failures >= _FAILURES_IN_AN_OUTAGE:
                raise self._faults[sequence]

    def _downloads(self, sequences: Sequence[int]) -> Iterator[tuple[int, Future[bytes | None]]]:
        begun: deque[tuple[int, Future[bytes | None]]] = deque()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for sequence in sequences:
                if time.monotonic() > self._deadline:
                    break
                begun.append((sequence, pool.submit(self._feed.file, sequence)))
                if len(begun) == _AT_ONCE:
                    yield begun.popleft()
            yield from begun

    def _put(self, sequence: int, data: bytes) -> None:
        from osm_pipeline.sources.files.changeset_file import read_changesets

        with writing_in(self._home.cache), scratch_file(self._home.cache) as file:
            file.write_bytes(data)
            self._inbox.put([*read_changesets(file, f"File {sequence} of {self._feed.name}")])
