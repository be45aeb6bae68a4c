"""A correction of one element without a file, and the withdrawal of a correction."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.features.dependents import users_of
from osm_pipeline.ingest.corrections.transaction import change_locally, lay_over, require_actor, still_used
from osm_pipeline.ingest.element_writer import ElementWriter, covered_by_corrections
from osm_pipeline.ingest.version_rules import last_versions
from osm_pipeline.lineage.change_sets import Author, ChangeSet
from osm_pipeline.model.elements import NOT_IN_XML, TAGS, as_elements
from osm_pipeline.model.keys import label
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.writer import Store

_LONGEST_TEXT = 255  # OSM's own limit on a key and on a value
_STANDING = (
    "SELECT key FROM internal.correction WHERE change_set_id = ? AND ended_by IS NULL AND NOT is_quarantine"
)
_STANDS_AGAIN = """
    UPDATE internal.correction AS own SET change_set_id = made_by FROM earlier
    WHERE own.key = earlier.key AND own.change_set_id = ? AND made_by IS NOT NULL
"""


def edit(
    store: Store, key: int, new: Mapping[str, str], unset: Collection[str], delete: bool, author: Author
) -> ChangeSet | None:
    """None if the element is like that already."""
    require_actor(author, "An edit")
    _check(new, unset, delete)
    tables, keys = ElementTables(store), np.array([key])
    element = tables.current(keys)
    if not element["visible"][0].as_py():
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
    return change_locally(store, lambda writer: lay_over(writer, edited), "correction", author)


def withdraw(store: Store, change_set_id: int, author: Author) -> tuple[ChangeSet, list[str]]:
    """Puts back what that correction still covers: an earlier correction, or else upstream's element."""
    require_actor(author, "A withdrawal")
    if not len(keys := arrays.distinct(to_numpy(store.arrow(_STANDING, [change_set_id])["key"]))):
        raise BadInput(
            f"No correction of change set {change_set_id} is standing.",
            "`osm-pipeline corrections` lists them. A correction's id is its change_set_id.",
        )
    earlier = store.arrow("FROM internal.replaced_correction WHERE replaced_by = ?", [change_set_id])
    both = pa.concat_tables([covered_by_corrections(store), as_elements(earlier)])
    elements = arrays.aligned(last_versions(both), "key", keys)[1]
    elements = arrays.with_columns(elements, version=to_numpy(elements["version"]))
    is_needed = still_used(ElementTables(store), elements)

    def write(writer: ElementWriter) -> None:
        lay_over(writer, elements.filter(~is_needed))
        store.execute(_STANDS_AGAIN, [writer.draft.id], earlier=earlier.select(["key", "made_by"]))

    author = author.doing(f"Withdraws the correction of change set {change_set_id}")
    warnings = [f"{label(key)} stays, because a way or relation uses it." for key in keys[is_needed].tolist()]
    return change_locally(store, write, "correction", author), warnings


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
