"""Fills the inbox from the feed of OSM changesets, or from a file. Neither needs the store."""

import math
import time
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice

from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, PipelineError
from osm_pipeline.ingest.changesets.inbox import OPEN_SECONDS, Inbox, open_inbox
from osm_pipeline.ingest.store_feed import feed_options
from osm_pipeline.sources.replication.changeset_feed import ChangesetFeed

_POLL_SECONDS = 5
_PAUSE_FACTOR = 30  # a feed that has wasted some time is left alone for so many times as long
_FILES_A_DAY = 1440
_LARGE_DUMP_BYTES = 20 << 20
_BATCH = 10_000


def poll_briefly(home: Home) -> list[str]:
    """Reads the feed for a few seconds, if there is one. It returns warnings, and raises nothing."""
    if not home.settings.changesets.feed:
        return []
    try:
        with open_inbox(home) as inbox:
            if time.time() < (inbox.recall("retry_at") or 0):
                return []
            began = time.time()
            try:
                return _follow(home, inbox, _POLL_SECONDS)
            except (PipelineError, OSError):
                if (wasted := time.time() - began) > 1:
                    inbox.remember(retry_at=time.time() + wasted * _PAUSE_FACTOR)
                raise
    except PipelineError as error:
        return [f"The feed of OSM changesets failed, which holds up no diff: {error.cause} {error.remedy}"]


def catch_up(home: Home) -> list[str]:
    with open_inbox(home, home.settings.store.lock_wait_seconds) as inbox:
        return _follow(home, inbox, math.inf)


def read_dump(home: Home, location: str, source_time: datetime | None, progress: Progress) -> None:
    """A large dump would not fit, so of those only what the store has or may yet get is kept."""
    from osm_pipeline.sources.download import obtain
    from osm_pipeline.sources.files.changeset_file import read_changesets

    file = obtain(location, home.cache, feed_options(home), partial(progress, "Downloading"))
    with open_inbox(home, home.settings.store.lock_wait_seconds) as inbox:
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
    if file.downloaded:
        file.path.unlink(missing_ok=True)
    if not read:
        raise BadInput(
            f"{file.source} holds no OSM changesets.", "Give a file such as changesets-latest.osm.bz2."
        )


def _follow(home: Home, inbox: Inbox, seconds: float) -> list[str]:
    """Reads what is new, and then goes back from where it first began, as far as the setting says."""
    settings, options, deadline = home.settings.changesets, feed_options(home), time.monotonic() + seconds
    if math.isfinite(seconds):
        options = replace(options, retries=0, timeout_seconds=min(options.timeout_seconds, seconds))
    location = str(settings.feed)
    feed = ChangesetFeed(location if "://" in location else str(home.path / location), home.cache, options)
    head, warnings = feed.head(), []
    if inbox.recall("feed") != feed.name or inbox.recall("newest") > head + 1:
        inbox.remember(feed=feed.name, began=head, newest=head - 1, oldest=head)

    def take(sequence: int) -> bool:
        """Whether the feed has that file. A damaged one is passed over, unless it is the newest."""
        from osm_pipeline.sources.files.changeset_file import read_changesets

        with feed.file(sequence) as file:
            try:
                inbox.put([*read_changesets(file, f"File {sequence} of {feed.name}")] if file else ())
            except BadInput as error:
                if sequence >= head:
                    raise
                warnings.append(f"{error.cause} It was passed over.")
            return bool(file)

    for sequence in range(inbox.recall("newest") + 1, head + 2):
        if time.monotonic() > deadline:
            break
        if take(sequence) or sequence < head:
            inbox.remember(newest=sequence)
    first = max(0, inbox.recall("began") - round(settings.look_back_days * _FILES_A_DAY))
    for sequence in range(inbox.recall("oldest") - 1, first - 1, -1):
        if time.monotonic() > deadline:
            break
        is_there = take(sequence)
        inbox.remember(oldest=sequence if is_there else 0)
        if not is_there:
            break
    return warnings
