"""The partitions `osm_sequence`: a window of the feed's sequences, always in ascending order."""

import re
from collections.abc import Collection

import dagster as dg
from filelock import FileLock
from msgspec import structs

from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.ingest.update import is_pending
from osm_pipeline.lineage.change_sets import ChangeSet, change_sets_of_sequences
from osm_pipeline.orchestration import names, private_api
from osm_pipeline.orchestration.region import Region
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import Position, State

_MOST_PENDING = 2000
_FEED = "feed"  # remembers the store and feed whose sequences the partitions stand for


def key_of(sequence: int) -> str:
    return f"{sequence:09d}"


def sequences_of(context: dg.AssetExecutionContext) -> dict[int, str]:
    """The run's sequences in order, each with its partition key."""
    keys = context.partition_keys if context.has_partition_key or context.has_partition_key_range else []
    if not keys or not all(map(_is_number, keys)):
        raise UsageError(
            f"The run's partitions name no sequences: {', '.join(keys[:5]) or 'there are none'}.",
            "Choose partitions that the sensor has added, from the lower to the higher.",
        )
    return dict(sorted((int(key), key) for key in keys))


def change_sets_of(store: Store, sequences: Collection[int]) -> dict[int, ChangeSet]:
    """By sequence, for those that have one."""
    found = change_sets_of_sequences(store, min(sequences), max(sequences))
    return {each.sequence: each for each in found if each.sequence is not None and each.sequence in sequences}


def require_no_gap(position: Position, sequences: list[int]) -> list[int]:
    """Those of these ascending sequences that are pending. Raises SequenceGap unless they come next."""
    pending = []
    for sequence in sequences:
        if is_pending(position, sequence):
            pending.append(sequence)
            position = structs.replace(position, sequence=sequence)
    return pending


def span_of(run: dg.DagsterRun) -> tuple[int, int] | None:
    """A run's first and last sequence, if it has any."""
    key = run.tags.get(names.PARTITION_TAG, "")
    first, last = run.tags.get(names.RANGE_START_TAG, key), run.tags.get(names.RANGE_END_TAG, key)
    return (int(first), int(last)) if _is_number(first) and _is_number(last) else None


def last_offered(home: Home, sequence: int, head: int) -> int:
    """Pending sequences get partitions too, so that a backfill can apply them, but not without bound."""
    return max(sequence, min(head, sequence + min(_MOST_PENDING, home.settings.housekeeping.keep_partitions)))


def sync(instance: dg.DagsterInstance, region: Region, state: State, head: int = 0) -> None:
    """Gives the store's sequences a partition each, and those pending up to `head`."""
    home, name, sequence = region.home, region.partitions_name, state.position.sequence
    if sequence is None:
        return
    last = last_offered(home, sequence, head)
    feed = f"{state.store_id} {state.position.feed}"
    needed = {key_of(each) for each in (sequence, min(sequence + 1, last), last)}
    known_feed = region.recall(instance, _FEED)
    if known_feed == feed and all(instance.has_dynamic_partition(name, key) for key in needed):
        return
    with _lock(home):
        keys = list(instance.get_dynamic_partitions(name))
        if region.recall(instance, _FEED) not in (feed, None):
            # Another feed can use the same numbers, which must not look applied.
            instance.wipe_assets([region.key(each) for each in (*names.BY_SEQUENCE, *state.watermarks)])
            private_api.delete_partitions(instance, name, keys)
            keys = []
        first = max(state.epoch_start or 0, last - home.settings.housekeeping.keep_partitions + 1)
        present = {int(key) for key in keys if _is_key(key)}
        first = min(sequence, max(first, max(present, default=-1) + 1))  # what was trimmed stays away
        wanted = [key_of(each) for each in sorted(present.union(range(first, last + 1)))]
        # Dagster's ranges follow the order of insertion, so whatever is out of place is added again.
        in_place = next((i for i, (a, b) in enumerate(zip(keys, wanted, strict=False)) if a != b), None)
        in_place = min(len(keys), len(wanted)) if in_place is None else in_place
        private_api.delete_partitions(instance, name, keys[in_place:])
        instance.add_dynamic_partitions(name, wanted[in_place:])
        region.remember(instance, _FEED, feed)


def trim(instance: dg.DagsterInstance, region: Region, state: State, through: str) -> int:
    """Removes the partitions beyond the window or up to `through`, and counts them. Pending ones stay."""
    home, name = region.home, region.partitions_name
    with _lock(home):
        present = instance.get_dynamic_partitions(name)
        keys = {
            *present[: -home.settings.housekeeping.keep_partitions],
            *(key for key in present if key <= through),
        }
        old = [key for key in keys if not _is_key(key) or int(key) < (state.position.sequence or 0)]
        private_api.delete_partitions(instance, name, old)
    return len(old)


def _lock(home: Home) -> FileLock:
    """A sensor and a run may both be adding keys."""
    return FileLock(home.path / "locks" / "partitions.lock")


def _is_number(key: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", key) is not None


def _is_key(key: str) -> bool:
    return _is_number(key) and key == key_of(int(key))
