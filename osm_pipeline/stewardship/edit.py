"""A steward's own correction: of one element, or from a file."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.plurals import counted
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.features.dependents import users_of
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.update import read_file
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author, require_actor
from osm_pipeline.model.elements import NOT_IN_XML, TAGS
from osm_pipeline.model.keys import examples, label
from osm_pipeline.stewardship.corrections import flagged, standing
from osm_pipeline.stewardship.keep_whole import keep_as_asked
from osm_pipeline.stewardship.overlay import Overlay, are_redacted

log = logging.getLogger(__name__)

_LONGEST_TEXT = 255  # OSM's own limit on a key and on a value


def apply_correction(
    writer: Writer, path: Path, reason: Literal["correction", "survey"], author: Author
) -> None:
    """Lays the file's elements over upstream's, without moving the sequence."""
    require_actor(author, f"A {reason}")
    file = read_file(writer.store, path, strict=True)
    is_redacted = are_redacted(writer.store.home, file.changes) & to_numpy(file.changes["visible"])
    if len(redacted := file.changes.filter(is_redacted)):
        raise BadInput(
            f"{path} starts from version {redacted['version'][0]} of {label(redacted['key'][0].as_py())}, "
            "which was redacted, so it may hold what was removed.",
            "Make the correction again from the element's present version.",
        )
    with writer.change_set(reason, author, file.source) as change:
        (overlay := Overlay(change)).correct(file.changes, str(path))
        named = arrays.distinct(to_numpy(file.changes["key"]))
        _warn_of_breaks(keep_as_asked(overlay, deleted_since=0, on_purpose=named))
        rebuild(change)


def edit(
    writer: Writer, key: int, new: Mapping[str, str], unset: Collection[str], delete: bool, author: Author
) -> None:
    """It writes nothing if the element is like that already."""
    require_actor(author, "An edit")
    _check(new, unset, delete)
    store, tables, keys = writer.store, writer.memory.tables, np.array([key])
    element = tables.current(keys)
    if not element["visible"][0].as_py() or flagged(standing(store), "is_stand_in", keys)[0]:
        raise BadInput(
            f"{label(key)} is not in the store, or has been deleted.",
            "Check the type and the id. `osm-pipeline revert` brings back what was deleted.",
        )
    if delete and len(users := users_of(tables, keys, store.home.settings.limits.relation_depth)):
        raise BadInput(
            f"{label(key)} is a part of {label(users[0])}, which would break without it.",
            "Remove its tags with --unset instead, or delete what uses it first.",
        )
    old = dict(element["tags"][0].as_py() or ())
    if absent := [name for name in unset if name not in old]:
        raise BadInput(
            f"{label(key)} has no tag {absent[0]!r}.", f"Its tags are: {', '.join(old) or 'none'}."
        )
    tags = {name: value for name, value in {**old, **new}.items() if name not in unset}
    if tags == old and not delete:
        return
    edited = arrays.with_columns(element, tags=pa.array([sorted(tags.items())], TAGS), visible=[not delete])
    with writer.change_set("correction", author) as change:
        (overlay := Overlay(change)).correct(edited)
        _warn_of_breaks(keep_as_asked(overlay))
        rebuild(change)


def _warn_of_breaks(features: Ints) -> None:
    if len(features):
        what = f"This correction breaks {counted(len(features), 'feature')}, as `feature_problem` shows"
        log.warning(
            f"Warning: {what} ({examples(features.tolist())}). `osm-pipeline withdraw` takes it back."
        )


def _check(new: Mapping[str, str], unset: Collection[str], delete: bool) -> None:
    if delete == bool(new or unset):
        raise UsageError("An edit either changes tags or deletes.", "Give --set and --unset, or --delete.")
    for name, value in new.items():
        if name in unset:
            raise UsageError(f"The tag {name!r} is both set and unset.", "Choose one.")
        if not all(_is_tag_text(each) for each in (name, value)):
            raise UsageError(
                f"{name!r} = {value!r} cannot be a tag.",
                f"A key and a value are each 1 to {_LONGEST_TEXT} characters of text, "
                "without control characters. --unset removes a tag.",
            )


def _is_tag_text(text: object) -> bool:
    return isinstance(text, str) and bool(
        re.fullmatch(f"[^{NOT_IN_XML}\ud800-\udfff]{{1,{_LONGEST_TEXT}}}", text)
    )
