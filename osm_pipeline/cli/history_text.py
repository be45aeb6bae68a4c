"""A feature's history as lines of text."""

from collections.abc import Iterator
from itertools import groupby

from osm_pipeline.cli.formatting import one_line
from osm_pipeline.lineage.history import Cause, Version
from osm_pipeline.model.keys import label

_CAUSES_SHOWN = 8
_CONTENT_NOTES = {
    "pruned": "its contents have been pruned",
    "not_kept": "its contents were not kept",
    "redacted": "its contents have been redacted",
    "lost": "its contents were lost to a hand edit",
}


def story(versions: list[Version]) -> Iterator[str]:
    latest = next((each for each in reversed(versions) if each.class_key), versions[-1])
    kind = "=".join(filter(None, [latest.class_key, latest.subclass]))
    yield one_line("  ".join(filter(None, [latest.feature, kind, latest.name])))
    for version in versions:
        yield ""
        yield _heading(version)
        yield from (f"  {one_line(line)}" for line in _details(version))


def other_edits(edits: list[Cause]) -> Iterator[str]:
    yield "\nThese edits wrote no row for it, because it was no feature or a quarantine held them back:"
    for edit in edits:
        yield one_line(
            f"  {f'{one_line(edit.edited_at)} UTC  ' if edit.edited_at else ''}{edit.text}{_author(edit)}"
        )


def _heading(version: Version) -> str:
    place = "" if version.sequence is None else f", sequence {version.sequence}"
    why = f"{version.reason} by {version.actor}" if version.reason else "its record is lost"
    when = one_line(version.edited_at or version.source_time or version.valid_from)
    record = f"applied {one_line(version.valid_from)} UTC as change set {version.change_set_id}{place}"
    return one_line(f"{when} UTC  {version.action}  ({record}; {why})")


def _details(version: Version) -> Iterator[str]:
    if version.osm_version:
        skipped = ", ".join(map(str, version.skipped_osm_versions))
        yield f"OSM version {version.osm_version}" + (f"; skipped over {skipped}" if skipped else "")
    if version.content in _CONTENT_NOTES:
        yield _CONTENT_NOTES[version.content]
    yield from (f"+ {key} = {value}" for key, value in version.tags_added.items())
    yield from (f"~ {key} = {old} -> {new}" for key, (old, new) in version.tags_changed.items())
    yield from (f"- {key} = {value}" for key, value in version.tags_removed.items())
    yield from (f"+ member {each}" for each in version.members_added)
    yield from (f"- member {each}" for each in version.members_removed)
    if version.changed_tags and not (version.tags_added or version.tags_changed or version.tags_removed):
        yield f"tags changed: {', '.join(version.changed_tags)}"
    if {"class_key", "classes"}.intersection(version.changed_columns):
        yield f"class: now {', '.join(version.classes)}"
    if version.geometry_change:
        yield f"geometry: {version.geometry_change}"
    if "area_key" in version.changed_columns:
        yield f"area: now {label(version.area_key) if version.area_key else 'none'}"
    in_order = sorted(version.causes, key=lambda cause: (cause.osm_changeset or 0, _author(cause)))
    for author, causes in groupby(in_order, _author):
        texts = [cause.text for cause in causes]
        more = f" and {len(texts) - _CAUSES_SHOWN:,} more" if len(texts) > _CAUSES_SHOWN else ""
        yield f"because {', '.join(texts[:_CAUSES_SHOWN])}{more}{author}"
    if version.note:
        yield f"note: {version.note}"
    if version.source:
        yield f"source: {version.source}"


def _author(cause: Cause) -> str:
    parts = [
        cause.mapper and f"by {cause.mapper}",
        cause.osm_changeset and f"in OSM changeset {cause.osm_changeset}",
    ]
    comment = f': "{cause.comment}"' if cause.comment else ""
    return f" ({' '.join(map(str, filter(None, parts)))}{comment})" if any(parts) else ""
