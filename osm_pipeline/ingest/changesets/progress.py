"""Which feed of OSM changesets a home reads, and how far it has come."""

from dataclasses import dataclass, replace

from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.ingest.changesets.inbox import open_inbox
from osm_pipeline.ingest.store_feed import feed_options
from osm_pipeline.sources.replication.changeset_feed import ChangesetFeed

_BRIEF_SECONDS = 5


@dataclass(frozen=True)
class ChangesetsStatus:
    feed: str | None = None
    sequence: int | None = None  # the newest file that was read; None before the first
    head: int | None = None  # the feed's newest file
    lag: int | None = None  # in files, of which the planet has one a minute
    missing: int = 0  # earlier files that were late or damaged, and are being asked for again
    error: str | None = None


def changeset_feed(home: Home, brief_seconds: float | None = None) -> ChangesetFeed:
    """A brief one tries each request once, and waits only so long for an answer."""
    location, options = str(home.settings.changesets.feed), feed_options(home)
    if brief_seconds is not None:
        options = replace(options, retries=0, timeout_seconds=min(options.timeout_seconds, brief_seconds))
    return ChangesetFeed(location if "://" in location else str(home.path / location), options)


def changesets_status(home: Home) -> ChangesetsStatus | None:
    """None if there is no such feed."""
    if not home.settings.changesets.feed:
        return None
    found = ChangesetsStatus()
    try:
        feed = changeset_feed(home, _BRIEF_SECONDS)
        found = replace(found, feed=feed.name)
        if home.changeset_inbox.exists():
            with open_inbox(home) as inbox:
                if inbox.recall("feed") == feed.name:
                    found = replace(found, sequence=inbox.recall("newest"), missing=len(inbox.gaps()))
        head = feed.head()
        head += feed.file(head + 1) is not None
    except PipelineError as error:
        return replace(found, error=error.cause)
    return replace(found, head=head, lag=None if found.sequence is None else max(0, head - found.sequence))
