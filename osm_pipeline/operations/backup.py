"""Backups: a folder or an object with the store, its configuration, and a manifest of their hashes.

`--keep` goes by the order in which backups were made, whatever the clock said, and touches only those of the
same store. One with corrections that the store lacks is kept, as `NAME.kept-TIME` if it is in the way. A
mapping that lay outside the home is restored as `mapping.backup.toml`, and the holds of both the home and the
backup stand.
"""

import glob
import logging
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from osm_pipeline._util.files import atomic_write, move_durably, sha256_of, work_folder, writing_in
from osm_pipeline._util.object_storage import ObjectUrl, chunks_of, path_or_url
from osm_pipeline._util.version import VERSION
from osm_pipeline.config.home import Home, real
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.lineage.removal_list import unfinished_removal
from osm_pipeline.operations import backup_archive
from osm_pipeline.operations.backup_manifest import (
    DATED_OBJECT,
    MANIFEST,
    OTHER_BACKUP,
    STAMP_PATTERN,
    STORE,
    Manifest,
    Place,
    dated_backups,
    manifest_if_any,
    read_manifest,
)
from osm_pipeline.operations.results import BackupResult
from osm_pipeline.operations.session import Session
from osm_pipeline.stewardship.holds import editing_holds, read_holds
from osm_pipeline.store import schema
from osm_pipeline.store.damage import damage_in
from osm_pipeline.store.database import Database
from osm_pipeline.store.index.files import discard as discard_index
from osm_pipeline.store.live import open_locked, open_store, writing
from osm_pipeline.store.rollback_detection import keep_published, may_know_more, warn_of_kept_copy
from osm_pipeline.store.state_file import read_state
from osm_pipeline.store.wal import copy_wal, make_room_for_wal, wal_files

log = logging.getLogger(__name__)

_OUTSIDE_MAPPING = "mapping.backup.toml"
_WAIT_SECONDS = 900  # a full tile build or a deep reconciliation must not cost a night's backup
_STAMP = "%Y%m%dT%H%M%S.%fZ"
_DECISIONS = """
    SELECT change_set_id, applied_at FROM change_set
    WHERE reason IN ('correction', 'survey', 'quarantine_accepted', 'quarantine_rejected', 'dismissal')
"""
_KNOWS_MORE = "The backup {} may hold corrections that this store lacks."


def back_up(session: Session, place: Path | ObjectUrl, keep: int | None) -> BackupResult:
    if keep is not None and keep < 1:
        raise UsageError(f"Keeping {keep} backups makes no sense.", "Give --keep 1 or more, or leave it out.")
    if unfinished_removal(home := session.home):
        with session.open():  # finishes it, so that the backup does not get the text
            pass
    if isinstance(place, ObjectUrl):
        url, manifest = _to_object(home, place, keep)
        return BackupResult(str(url), manifest.sequence, manifest.change_set_id)
    made = _to_dated_folder(home, place, keep) if keep else _to_folder(home, place)
    manifest = read_manifest(made)
    return BackupResult(made, manifest.sequence, manifest.change_set_id)


def _to_folder(home: Home, destination: Path) -> Path:
    """Writes a verified backup. It replaces an earlier one of the same store, and nothing else."""
    destination = destination.absolute()
    with writing_in(destination.parent), work_folder(destination.parent, "backup") as work:
        _, knows_more = _assemble(home, work / "new", destination, listed_as=str(destination))
        if (old := manifest_if_any(destination)) and knows_more(old):
            kept = destination.with_name(f"{destination.name}.kept-{_now():{_STAMP}}")
            destination.rename(kept)
            _add_to_list(home, str(kept), str(destination))
            warn_of_kept_copy(_KNOWS_MORE.format(destination), kept)
        _swap_in(work / "new", destination)
    return destination


def _to_dated_folder(home: Home, folder: Path, keep: int) -> Path:
    """Adds a dated backup to `folder`, then removes all but the newest `keep` of this store."""
    made = folder.absolute() / f"{_now():{_STAMP}}"
    with writing_in(folder), work_folder(folder, "backup") as work:
        earlier = dated_backups(made.parent)
        manifest, knows_more = _assemble(home, work / "new", made, str(made), _next_number(earlier))
        _swap_in(work / "new", made)
        for old in _surplus(earlier, made, manifest, keep, knows_more):
            old.rename(work / old.name)  # so that a kill leaves no half-removed backup
    return made


def _to_object(home: Home, place: ObjectUrl, keep: int | None) -> tuple[ObjectUrl, Manifest]:
    url = place / f"{_now():{_STAMP}}.tar" if keep else place
    if not url.key:
        raise UsageError(f"{url} names no object.", "Add a name to it, or add --keep for dated backups.")
    # Listing comes first, so that a wrong bucket or key does not hold up the writer.
    if url.children():
        raise BadInput(f"{url} is a folder with objects in it.", "Give another name, or add --keep.")
    earlier = dated_backups(place) if keep else {}
    # In backups/, what a kill leaves is named by `redact`, until the next backup clears it away.
    with writing_in(folder := home.path / "backups"), work_folder(folder, "backup") as work:
        listed_as = str(place / "" if keep else place)
        manifest, knows_more = _assemble(home, work, url, listed_as, _next_number(earlier))
        if (size := url.size()) and knows_more(read_manifest(url)):
            kept = replace(url, key=f"{url.key}.kept-{_now():{_STAMP}}.tar")
            _add_to_list(home, str(kept))
            # obstore cannot download while it is pulling an upload's parts.
            with url.open() as file, (work / "kept.tar").open("wb") as copy:
                shutil.copyfileobj(file, copy)
            kept.upload(chunks_of(work / "kept.tar"), size)
            warn_of_kept_copy(_KNOWS_MORE.format(url), kept)
        backup_archive.upload(work, [MANIFEST, *manifest.files], url)
    for old in _surplus(earlier, url, manifest, keep or 1, knows_more):
        old.delete()
    return url, manifest


def _next_number(earlier: dict[Place, Manifest]) -> int:
    return max((each.number for each in earlier.values()), default=0) + 1


def _surplus(
    earlier: dict[Place, Manifest],
    made: Place,
    new: Manifest,
    keep: int,
    knows_more: Callable[[Manifest], bool],
) -> list[Place]:
    """Those that the new one takes the place of."""
    ours = [place for place, each in earlier.items() if each.store_id == new.store_id and place != made]
    oldest = ours[: max(len(ours) + 1 - keep, 0)]
    for place in oldest:
        if knows_more(earlier[place]):
            log.warning(f"Warning: {_KNOWS_MORE.format(place)} It stays until you delete it.")
    return [place for place in oldest if not knows_more(earlier[place])]


def _assemble(
    home: Home, new: Path, destination: Path | ObjectUrl, listed_as: str, number: int = 1
) -> tuple[Manifest, Callable[[Manifest], bool]]:
    """Also gives a test of whether another backup knows more than this one."""
    with open_store(home, max(home.settings.store.lock_wait_seconds, _WAIT_SECONDS)) as store:
        state = store.save_state()
        _refuse_to_overwrite(destination, state.store_id)
        _add_to_list(home, listed_as)
        with atomic_write(new / STORE) as copy:
            store.write_checked_copy(copy)
        decisions = set(store.rows(_DECISIONS))
    configuration = _configuration(home)
    for name, file in configuration.items():
        _copy(file, new / name)
    _read_through(new / STORE)
    hashes = {name: sha256_of(new / name) for name in (STORE, *configuration)}
    manifest = Manifest(
        store_id=state.store_id,
        sequence=state.position.sequence,
        change_set_id=state.position.change_set_id,
        made_at=_now(),
        pipeline_version=VERSION,
        number=number,
        last_decision=max(decisions, default=None),
        files=hashes,
    )
    with atomic_write(new / MANIFEST) as file:
        file.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return manifest, lambda other: other.knows_more_than(manifest.change_set_id, decisions)


def scheduled_place(home: Home) -> str | None:
    """The setting `backup.folder`, as an absolute path or a URL."""
    if not (folder := home.settings.backup.folder):
        return None
    place = path_or_url(folder)
    return str(place / "" if isinstance(place, ObjectUrl) else home.path / place.expanduser())


def known_backups(home: Home) -> list[Path | str]:
    """Those that `backup` wrote and that are still in their place, and those in the usual folders.

    Object storage is not asked. It may be out of reach, and may keep versions of what was deleted.
    """
    listed, places = [], [*home.path.glob("backups/*")]
    with suppress(FileNotFoundError, msgspec.DecodeError):
        listed = msgspec.json.decode(home.backup_list_file.read_bytes(), type=list[str])
    with suppress(UsageError):  # no backup can have gone there
        if folder := scheduled_place(home):
            listed += [folder] if "://" in folder else []
            places += Path(folder).glob(STAMP_PATTERN)
    urls = {each for each in listed if "://" in each}
    places += map(Path, set(listed) - urls)
    folders = {each for each in places if os.path.exists(each / STORE)}  # noqa: PTH110 (Path's may raise)
    return [*sorted(folders), *sorted(urls)]


def _add_to_list(home: Home, *places: str) -> None:
    with atomic_write(home.backup_list_file) as file:
        file.write_bytes(msgspec.json.encode(sorted({*map(str, known_backups(home)), *places})))


def restore(home: Home, source: Path | ObjectUrl, *, force: bool = False) -> tuple[Manifest, Path | None]:
    """Verifies a backup or a store's own file, and puts it in place. Also says where the old store went."""
    is_backup = isinstance(source, ObjectUrl) or not source.is_file()
    manifest = read_manifest(source) if is_backup else None
    with writing(home) as lock:
        if home.store_file.exists() and not force:
            state = read_state(home)
            raise BadInput(
                f"{home.path} has a store already"
                + (f", at sequence {state.position.sequence}." if state else "."),
                "Restore into another --home, or add --force to move this store aside.",
            )
        if manifest:
            _stage_backup(home, source, manifest)
        else:
            assert isinstance(source, Path)
            manifest = _stage_file(home, source)
        if isinstance(source, ObjectUrl):  # a new home would not know of it
            is_dated = fnmatchcase(source.name, DATED_OBJECT)
            _add_to_list(home, str(source).removesuffix(source.name if is_dated else ""))
        with Database.open(home.scratch / STORE, read_only=True) as restored:
            if may_know_more(home.published_file, restored):
                keep_published(home)
        # Holds come first, so that no moment has the older store without them.
        restored_holds = read_holds(home.scratch / home.hold_file.name)
        with editing_holds(home) as holds:
            known = {(hold.since, hold.actor, hold.sequence) for hold in holds}
            holds += [hold for hold in restored_holds if (hold.since, hold.actor, hold.sequence) not in known]
        names = [name for name in manifest.files if name != home.hold_file.name]
        replaced = _move_aside(home, [*names, home.settings_file.name] if is_backup else names)
        for derived in (home.state_file, *home.path.glob(f"{home.tiles_file.name}*")):
            derived.unlink(missing_ok=True)
        discard_index(home.index)
        shutil.rmtree(home.recent_diffs, ignore_errors=True)
        shutil.rmtree(home.delta_folder, ignore_errors=True)
        with atomic_write(home.restored_file) as temporary:
            temporary.write_text(f"{_now().timestamp() * 1e6:.0f}")
        home.id_file.write_text(secrets.token_hex(8))
        # The store goes last: until it is there, the restore can simply be run again.
        for name in sorted(names, key=lambda name: name == STORE):
            (home.path / name).parent.mkdir(parents=True, exist_ok=True)
            move_durably(home.scratch / name, home.path / name)
        with open_locked(Home(home.path), lock, is_new=True):  # writes the state file
            return manifest, replaced


def _stage_backup(home: Home, source: Path | ObjectUrl, manifest: Manifest) -> None:
    if isinstance(source, ObjectUrl):
        backup_archive.download(source, [*manifest.files], home.scratch)
    for name, digest in manifest.files.items():
        if isinstance(source, Path) and (source / name).is_file():
            _copy(source / name, home.scratch / name)
        if not (home.scratch / name).is_file():
            raise BadInput(f"The backup {source} is damaged: {name} is missing.", OTHER_BACKUP)
        if sha256_of(home.scratch / name) != digest:
            raise BadInput(f"The backup {source} is damaged: {name} is not as it was written.", OTHER_BACKUP)
    _read_through(home.scratch / STORE)


def _stage_file(home: Home, source: Path) -> Manifest:
    staged = home.scratch / STORE
    _copy(source, staged)
    if evidence := damage_in(staged):
        raise BadInput(f"{source} is no backup, and no whole store: {evidence}", OTHER_BACKUP)
    # A killed writer leaves committed changes in the log, which opening the copy for writing takes in.
    if wal_files(source) and real(source) != real(home.published_file):
        make_room_for_wal(home.path, staged)
        copy_wal(source, staged)
        with Database.open(staged) as db:
            db.execute("CHECKPOINT")
    with Database.open(staged, read_only=True) as db:
        schema.format_of(db)
        store_id, sequence, change_set_id = db.rows(
            "SELECT store_id, sequence, change_set_id FROM internal.store, replication_state"
        )[0]
    return Manifest(
        store_id=store_id,
        sequence=sequence,
        change_set_id=change_set_id,
        made_at=_now(),
        pipeline_version=VERSION,
        files={STORE: ""},
    )


def _configuration(home: Home) -> dict[str, Path]:
    files = {
        file.name: file
        for file in (home.settings_file, home.hold_file, home.pseudonym_file, home.credentials_file)
    }
    if chosen := home.settings.mapping:
        mapping = Path(os.path.normpath(home.path / chosen))
        files[
            str(mapping.relative_to(home.path)) if mapping.is_relative_to(home.path) else _OUTSIDE_MAPPING
        ] = mapping
    inputs = [file for name in home.settings.inputs for file in home.input_files(name)]
    patterns = (
        [file for each in state.product_files.values() for file in each]
        if (state := read_state(home))
        else []
    )
    read = [Path(file) for each in patterns for file in glob.glob(each, recursive=True)]  # noqa: PTH207
    own = {*home.own_paths} - {*home.product_files}
    for file in map(Path, map(os.path.normpath, (*home.product_files, *inputs, *read))):
        if file.is_relative_to(home.path) and own.isdisjoint([file, *file.parents]):
            files[str(file.relative_to(home.path))] = file
    return {name: file for name, file in files.items() if file.is_file()}


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as temporary:
        # A read-only backup must not give a read-only store, nor a secret become readable.
        temporary.touch(source.stat().st_mode & 0o666 | 0o600)
        shutil.copyfile(source, temporary)


def _read_through(file: Path) -> None:
    if evidence := damage_in(file):
        raise BadInput(
            f"The copy of the store is damaged: {evidence}", "Check the disks, and keep older backups."
        )
    with Database.open(file, read_only=True) as db:
        schema.format_of(db)


def _refuse_to_overwrite(destination: Path | ObjectUrl, store_id: str) -> None:
    if isinstance(destination, ObjectUrl):
        if destination.size() is not None and _store_id(destination) != store_id:
            raise BadInput(
                f"{destination} exists, and is not an earlier backup of this store.", "Give another name."
            )
    elif destination.is_file() or (destination.is_dir() and any(destination.iterdir())):
        expected = (
            {MANIFEST, *read_manifest(destination).files} if _store_id(destination) == store_id else set()
        )
        present = {str(file.relative_to(destination)) for file in destination.rglob("*") if file.is_file()}
        if not expected or present - expected:
            raise BadInput(
                f"{destination} exists, and is not just an earlier backup of this store.",
                "Name a new or empty folder.",
            )


def _swap_in(new: Path, destination: Path) -> None:
    """A kill between the two renames leaves the old backup under a visible name, until the next backup."""
    if destination.exists():
        destination.rename(destination.with_name(f"{destination.name}.{_now():{_STAMP}}.replaced"))
    move_durably(new, destination)
    for old in destination.parent.glob(f"{glob.escape(destination.name)}.{STAMP_PATTERN}.replaced"):
        shutil.rmtree(old, ignore_errors=True)


def _move_aside(home: Home, names: list[str]) -> Path | None:
    folder = home.path / "backups" / f"replaced-{_now():{_STAMP}}"
    moves = {name: home.path / name for name in names}
    moves |= {log.name if log.name != STORE else f"{STORE}.wal": log for log in wal_files(home.store_file)}
    for name, file in moves.items():
        if file.exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.rename(folder / name)
    return folder if folder.exists() else None


def _store_id(folder: Path | ObjectUrl) -> str | None:
    return manifest.store_id if (manifest := manifest_if_any(folder)) else None


def _now() -> datetime:
    return datetime.now(UTC)
