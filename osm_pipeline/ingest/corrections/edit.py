"""A correction of one element without a file."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.features.dependents import users_of
from osm_pipeline.features.mapping import Mapping as FeatureMapping
from osm_pipeline.ingest.corrections.keep_whole import keep_as_asked
from osm_pipeline.ingest.corrections.transaction import (
    change_locally,
    lay_over,
    require_actor,
    warn_of_breaks,
)
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.overlay import flagged, standing
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.model.elements import NOT_IN_XML, TAGS
from osm_pipeline.model.keys import label
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.writer import Store

_LONGEST_TEXT = 255  # OSM's own limit on a key and on a value


def edit(
    store: Store, key: int, new: Mapping[str, str], unset: Collection[str], delete: bool, author: Author
) -> ChangeSet | None:
    """None if the element is like that already."""
    require_actor(author, "An edit")
    _check(new, unset, delete)
    tables, keys = ElementTables(store), np.array([key])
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
        return None
    edited = arrays.with_columns(element, tags=pa.array([sorted(tags.items())], TAGS), visible=[not delete])

    def write(writer: ElementWriter, mapping: FeatureMapping) -> None:
        lay_over(writer, edited)
        warn_of_breaks(keep_as_asked(writer, mapping))

    return change_locally(store, write, "correction", author)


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
