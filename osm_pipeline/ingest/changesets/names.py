"""Keeps the names that the home must not have out of the inbox of OSM changesets."""

import json

from osm_pipeline.config.home import Home
from osm_pipeline.ingest.changesets.inbox import open_inbox
from osm_pipeline.lineage.mappers import Names


def remove_waiting_names(home: Home, wait_seconds: float = 1) -> None:
    """From the changesets that came before a mapper was forgotten, or before `history.mappers` was set."""
    names = Names.of(home)
    if not home.changeset_inbox.exists() or (names.policy == "keep" and not names.forgotten):
        return
    rules = f"{names.policy}, {len(names.forgotten)} digests"

    def tags_of(text: str) -> str:
        return json.dumps(names.kept_tags(json.loads(text))) if names.forgotten else text

    with open_inbox(home, wait_seconds) as inbox:
        if inbox.recall("names") != rules:
            inbox.db.create_function("kept_mapper", 1, names.kept)
            inbox.db.create_function("kept_tags", 1, tags_of)
            inbox.db.executescript(
                "UPDATE waiting SET mapper = kept_mapper(mapper), tags = kept_tags(tags); VACUUM"
            )
            inbox.remember(names=rules)
