"""`changesets`: reads OSM changesets from a dump, or catches up with their feed."""

from osm_pipeline.errors import UsageError
from osm_pipeline.ingest.changesets.deliver import coverage, deliver
from osm_pipeline.ingest.changesets.fetch import catch_up, read_dump
from osm_pipeline.ingest.changesets.inbox import open_inbox
from osm_pipeline.operations.results import ChangesetsResult
from osm_pipeline.operations.session import Session


def read_changesets(
    session: Session, dump: str | None, no_refresh: bool, no_publish: bool
) -> ChangesetsResult:
    home, warnings = session.home, []
    if dump:
        with session.open() as writer, open_inbox(home):
            deliver(writer.store)  # tells the inbox which changesets touch the store
            source_time = writer.store.position().source_time
        read_dump(home, dump, source_time, session.progress)
    elif home.settings.changesets.feed:
        warnings = session.notice(catch_up(home))
    else:
        raise UsageError(
            "There is nothing to read.", f"Give a file, or set changesets.feed in {home.settings_file}."
        )
    with session.open() as writer:
        written = session.finish(writer, no_refresh, no_publish)
        touching, described = coverage(writer.store)
    written.warnings.extend(warnings)
    return ChangesetsResult(**vars(written), touching=touching, described=described)
