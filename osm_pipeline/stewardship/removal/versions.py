"""The elements that have redacted versions, and taking such a version out of use."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline.errors import BadInput
from osm_pipeline.features.dependents import users_of
from osm_pipeline.lineage.removal_list import RedactedVersions
from osm_pipeline.model.elements import ELEMENTS, SUBSTANCE
from osm_pipeline.model.keys import label
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.stewardship.removal.contents import BEFORE, RedactedContents, State, are_alike
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.elements.tombstones import Tombstones
from osm_pipeline.store.live import Store

_BECAUSE = "it had a redacted version"
_COVERED = f"""
    SELECT key, version, {", ".join(SUBSTANCE)} FROM internal.correction
    WHERE ended_by IS NULL AND key IN (FROM wanted)
"""
_EARLIER = f"""
    SELECT before_version AS version, {BEFORE} FROM internal.element_edit
    WHERE key = $key AND before_visible NOT NULL AND before_version < $version
      AND NOT list_contains($versions, before_version)
    ORDER BY before_version DESC, change_set_id DESC LIMIT 1
"""


@dataclass(frozen=True)
class Redacted:
    """An element that has redacted versions."""

    key: int
    versions: Collection[int]
    stored: State
    upstream: State  # it differs under a correction or in quarantine

    def is_in(self, state: State) -> bool:
        return bool(state["visible"]) and state["version"] in self.versions

    def contents(self, store: Store) -> RedactedContents:
        return RedactedContents.of(store, self.key, self.versions, self.stored, self.upstream)

    @property
    def is_in_use(self) -> bool:
        return self.is_in(self.stored) or self.is_in(self.upstream)


def look_up(store: Store, versions: RedactedVersions) -> list[Redacted]:
    """By ascending key."""
    if not versions:
        return []
    keys = np.array(sorted(versions), np.int64)
    upstream = {row["key"]: row for row in store.records(_COVERED, wanted=key_table(keys))}
    return [
        Redacted(key, versions[key], stored, upstream.get(key, stored))
        for key, stored in zip(keys.tolist(), ElementTables(store).current(keys).to_pylist(), strict=True)
    ]


def refuse_unless_replaced(store: Store, key: int, versions: Collection[int]) -> None:
    (element,) = look_up(store, {key: versions})
    upstream, keys = element.upstream, np.array([key])
    deleted_at = Tombstones(store).of(keys, np.ones(1, bool))[1]["version"][0].as_py()
    recorded = store.value("SELECT max(osm_version) FROM feature_change WHERE feature_key = ?", [key])
    edited = store.value("SELECT max(version) FROM internal.element_edit WHERE key = ?", [key])
    newest = upstream["version"] if upstream["visible"] else deleted_at or max(recorded or 0, edited or 0)
    if not newest or max(versions) > newest:
        raise BadInput(
            f"The store has never had version {max(versions)} of {label(key)}.",
            f"`osm-pipeline history {label(key)}` shows its versions.",
        )
    in_use = "{} of " + f"{label(key)} is still in use, and only a replaced version can be redacted."
    if element.is_in(upstream):
        raise BadInput(
            in_use.format(f"Version {upstream['version']}"),
            "Wait for upstream's next version, and accept it if it is in quarantine. "
            "Until then, `osm-pipeline edit` hides the text from the current table.",
        )
    users = []
    if not upstream["visible"] and element.contents(store).is_repeated_in(element.stored):
        # It would go altogether, and break what uses it.
        users = users_of(ElementTables(store), keys, store.home.settings.limits.relation_depth).tolist()
    if users or element.is_in(element.stored):
        keepers = f"{label(key)} or on a way or relation that uses it"
        raise BadInput(
            in_use.format(f"Version {element.stored['version'] if not users else max(versions)}"),
            f"Upstream has moved on, but a correction or a case on {keepers} keeps it. "
            "Withdraw that correction, or accept that case. "
            "`osm-pipeline corrections` and `osm-pipeline quarantine` list them.",
        )


def take_out_of_use(overlay: Overlay, element: Redacted) -> None:
    """For a store from before the version was replaced. It gets the one before, or loses the element."""
    store, wanted = overlay.store, element.upstream
    if element.is_in(wanted):
        given = {"key": element.key, "version": wanted["version"], "versions": [*element.versions]}
        absent = {"version": wanted["version"], "visible": False}
        wanted = {"key": element.key, **next(iter(store.records(_EARLIER, given)), absent)}
    overlay.corrections.end(np.array([element.key]), _BECAUSE)
    overlay.rewrite(_table_of(wanted))


def mend_correction(overlay: Overlay, element: Redacted, contents: RedactedContents) -> None:
    """The standing correction keeps all that it does not repeat, and ends if that is nothing."""
    mended = contents.mended(element.stored, element.upstream)
    if are_alike(mended, element.upstream):
        overlay.put(_table_of(element.upstream), _BECAUSE)
    else:
        overlay.rewrite(_table_of(mended))


def _table_of(state: State) -> pa.Table:
    return pa.Table.from_pylist([state], ELEMENTS)
