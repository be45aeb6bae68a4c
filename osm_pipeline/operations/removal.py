"""`redact` and `forget`: a recorded removal, after which no working file has the text."""

import json
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np
from msgspec import structs

from osm_pipeline._util import arrays
from osm_pipeline._util.plurals import counted
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.ingest.changesets.inbox import open_inbox
from osm_pipeline.ingest.compaction import compact
from osm_pipeline.ingest.element_writer import covered_by_corrections
from osm_pipeline.ingest.hold_file import editing_holds
from osm_pipeline.ingest.region import recent_diffs
from osm_pipeline.lineage.change_sets import Author, ChangeSet, Draft
from osm_pipeline.lineage.redaction import FORGOTTEN, empty_versions, remove_name
from osm_pipeline.model.keys import label
from osm_pipeline.operations.backup import known_backups
from osm_pipeline.operations.outgoing_feed import extend_outgoing_feed
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.elements.tombstones import tombstones_of
from osm_pipeline.store.published import publish
from osm_pipeline.store.rewrite import copy_afresh, put_in_place
from osm_pipeline.store.writer import Store, open_locked

_IN_TAGS = """
    SELECT count(DISTINCT feature_key) FROM internal.version
    WHERE list_any_value(list_filter(map_values(tags), lambda text: contains(text, ?))) IS NOT NULL
"""


@dataclass(frozen=True)
class Removed:
    change_set: ChangeSet
    held_since: int  # the first change set that had the text
    warnings: list[str]


def redact(store: Store, key: int, versions: Collection[int], author: Author) -> Removed:
    is_corrected = _refuse_unless_replaced(store, key, versions)
    what = f"Redacts version {', '.join(map(str, sorted({*versions})))} of {label(key)}"
    removed = _recorded(store, lambda: empty_versions(store, key, versions), author.doing(what))
    compact(store)  # the element tables keep replaced versions until then
    recent_diffs.forget(store.home)
    if folder := store.home.outgoing_folder:
        removed.warnings.append(f"The diffs in {folder} stay as they are, and may have the text.")
    if is_corrected:
        removed.warnings.append(
            f"A correction stands on {label(key)}. If it repeats the text, "
            "withdraw it and run this command again."
        )
    return removed


def forget(store: Store, mapper: str, author: Author) -> Removed:
    author = replace(author, note=author.note and author.note.replace(mapper, FORGOTTEN))
    removed = _recorded(store, lambda: remove_name(store, mapper), author.doing("Forgets a mapper's name"))
    if store.home.changeset_inbox.exists():
        with open_inbox(store.home, store.home.settings.store.lock_wait_seconds) as inbox:
            inbox.db.execute("UPDATE waiting SET mapper = NULL WHERE mapper = ?", [mapper])
            inbox.db.execute(
                "UPDATE waiting SET tags = '{}' WHERE instr(tags, ?)", [json.dumps(mapper)[1:-1]]
            )
            inbox.db.executescript("VACUUM")
    with editing_holds(store.home) as holds:
        for number, hold in enumerate(holds):
            notes = {
                name: text.replace(mapper, FORGOTTEN)
                for name in ("note", "release_note")
                if (text := getattr(hold, name))
            }
            findings = tuple(text.replace(mapper, FORGOTTEN) for text in hold.findings)
            holds[number] = structs.replace(hold, findings=findings, **notes)
    if any(
        mapper in watch.mappers or mapper in (watch.name or "") for watch in store.home.settings.guards.watch
    ):
        removed.warnings.append(f"The name is also in a guard in {store.home.settings_file}, which stays.")
    if features := store.value(_IN_TAGS, [mapper]):
        removed.warnings.append(
            f"The name also stands in the tags of {counted(features, 'feature')}, which stay."
        )
    if store.value("SELECT count(*) FROM change_set WHERE actor = ?", [mapper]):
        removed.warnings.append("The name is also the actor of some change sets, which stays.")
    return removed


def purge(store: Store, progress: Progress) -> None:
    """Replaces every file that may still have the removed bytes. It closes the store."""
    home = store.home
    shutil.rmtree(home.cache / "diffs", ignore_errors=True)
    progress("Writing the store anew", 0, None)
    copy = copy_afresh(store)
    store.close()
    put_in_place(home, copy)
    with open_locked(home, store.lock, is_new=True) as fresh:
        publish(fresh)
        extend_outgoing_feed(fresh)
    home.spare_file.unlink(missing_ok=True)


def backups_holding(home: Home, store_id: str, held_since: int) -> list[Path | str]:
    """All but those that are too old to have had it."""

    def is_too_old(folder: Path) -> bool:
        with suppress(duckdb.Error), Database.open(folder / home.store_file.name, read_only=True) as db:
            sql = "SELECT store_id = ? AND change_set_id < ? FROM internal.store, replication_state"
            return bool(db.value(sql, [store_id, held_since]))
        return False

    return [each for each in known_backups(home) if isinstance(each, str) or not is_too_old(each)]


def _recorded(store: Store, remove: Callable[[], int], author: Author) -> Removed:
    with store.transaction():
        draft = Draft(store)
        held_since = remove()
        change_set = draft.close("redaction", author)
    store.save_state()
    return Removed(change_set, held_since, [])


def _refuse_unless_replaced(store: Store, key: int, versions: Collection[int]) -> bool:
    """Returns whether a correction stands on the element."""
    keys = np.array([key])
    (stored,) = ElementTables(store).current(keys).to_pylist()
    (is_corrected,), covered = arrays.aligned(covered_by_corrections(store), "key", keys)
    upstream = covered.to_pylist()[0] if is_corrected else stored
    deleted_at = tombstones_of(store, keys, np.ones(1, bool))[1]["version"][0].as_py()
    recorded = store.value("SELECT max(osm_version) FROM feature_change WHERE feature_key = ?", [key])
    edited = store.value("SELECT max(version) FROM internal.element_edit WHERE key = ?", [key])
    newest = upstream["version"] if upstream["visible"] else deleted_at or max(recorded or 0, edited or 0)
    if not newest or max(versions) > newest:
        raise BadInput(
            f"The store has never had version {max(versions)} of {label(key)}.",
            f"`osm-pipeline history {label(key)}` shows its versions.",
        )
    if in_force := [
        each["version"] for each in (upstream, stored) if each["visible"] and each["version"] in versions
    ]:
        raise BadInput(
            f"Version {in_force[0]} of {label(key)} is still in use, "
            "and only a replaced version can be redacted.",
            "Wait for upstream's next version, and accept it if it is in quarantine. "
            "Until then, `osm-pipeline edit` hides the text from the current table.",
        )
    return bool(is_corrected)
