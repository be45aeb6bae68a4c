"""Tells from the state file alone that an update has nothing to do. It imports nothing slow."""

import os
import time
from contextlib import suppress

import msgspec

from osm_pipeline._util.files import stamp_of
from osm_pipeline._util.version import VERSION
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import BUILDER_VERSION, DEFAULT_MAPPING, mapping_file, mapping_of
from osm_pipeline.lineage.removal_list import unfinished_removal
from osm_pipeline.operations.outside_changes import changed_files, changed_inputs
from osm_pipeline.operations.results import Finished
from osm_pipeline.products.base import hash_of
from osm_pipeline.products.refresh.graph import declared_graph
from osm_pipeline.products.refresh.refreshed import UP_TO_DATE, Refreshed
from osm_pipeline.store.state_file import Settled, State, database_stamp, read_state, update_state

_SECONDS_BETWEEN_PRUNING_CHECKS = 3600
_PAUSING = "it is tried again after a pause"


def note_settled(
    home: Home,
    finished: Finished,
    mapping_fingerprint: str,
    failing_since: float | None,
    *,
    is_refreshed: bool,
) -> None:
    """For a writer that has done all that follows a write. Whoever opens the store next clears it."""
    failed_between = (failing_since, time.time()) if failing_since else None
    settled = Settled(_circumstances(home), is_refreshed, finished.warnings, failed_between)
    with suppress(BadInput):  # an update must report a mapping that is not the store's
        if mapping_of(home).fingerprint == mapping_fingerprint:
            update_state(home, settled=settled)


def settled_state(home: Home, *, refresh: bool, publish: bool, is_following: bool = False) -> State | None:
    """The state, if only a new diff could give a writer something to do.

    Whoever is following the feed tries a failed product again only after a pause.
    """
    state = read_state(home)
    if not state or not state.settled or state.damage or state.store_stamp != database_stamp(home.store_file):
        return None
    if unfinished_removal(home) or changed_inputs(home, state) or (refresh and changed_files(state)):
        return None
    if not os.access(home.store_file, os.W_OK):  # this user should learn of it now, not at the next diff
        return None
    undone = {*state.failures, *state.lagging_products}
    if is_following and _is_pausing(home, state.settled):
        undone -= state.failures.keys()
    is_refreshed = state.settled.is_refreshed and not undone
    if (refresh and not is_refreshed) or (publish and (not state.is_published or state.outgoing_error)):
        return None
    return state if state.settled.circumstances == _circumstances(home) else None


def nothing_refreshed(home: Home, state: State) -> Finished:
    """What a refresh of a settled store would report."""
    assert state.settled
    head, results = state.position.change_set_id, []
    for each in declared_graph(home).products:
        error = state.failures.get(each.name)
        reached, why = (state.watermarks[each.name], _PAUSING) if error else (head, UP_TO_DATE)
        results.append(Refreshed(each.name, reached, "skip", why, 0, each.unit, 0, error))
    return Finished(results, state.settled.warnings)


def _is_pausing(home: Home, settled: Settled) -> bool:
    """Each pause is as long as the failure has lasted, so it doubles."""
    if not settled.failed_between:
        return False
    (first, last), limits = settled.failed_between, home.settings.sensor
    return (
        0 <= time.time() - last < min(max(last - first, limits.backoff_seconds), limits.max_backoff_seconds)
    )


def _circumstances(home: Home) -> str:
    settings = home.settings
    files = stamp_of(mapping_file(home), DEFAULT_MAPPING, *home.tile_files)
    period = None
    if (days := settings.history.keep_days) is not None:  # time alone makes old rows due for pruning
        period = time.time() // min(_SECONDS_BETWEEN_PRUNING_CHECKS, days * 86_400 or 1e-6)
    return hash_of(VERSION, BUILDER_VERSION, msgspec.to_builtins(settings), files, period)
