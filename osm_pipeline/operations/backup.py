"""Backups: a folder or an object with the store, its configuration, and a manifest of their hashes."""

import glob
import os
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from osm_pipeline._util.files import atomic_write, move_durably, sha256_of, work_folder, writing_in
from osm_pipeline._util.object_storage import ObjectUrl, path_or_url
from osm_pipeline._util.version import VERSION
from osm_pipeline.config.home import Home, real
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.ingest.hold_file import editing_holds, read_holds
from osm_pipeline.operations import backup_archive
from osm_pipeline.store import format_version
from osm_pipeline.store.damage import damage_in
from osm_pipeline.store.database import Database
from osm_pipeline.store.index.files import discard as discard_index
from osm_pipeline.store.state_file import read_state
from osm_pipeline.store.wal import copy_wal, make_room_for_wal, wal_files
from osm_pipeline.store.writer import open_locked, open_store, writing

_MANIFEST = "backup.json"
_STORE = "osm.duckdb"
_OUTSIDE_MAPPING = "mapping.backup.toml"
_WAIT_SECONDS = 900  # a full tile build or a deep reconciliation must not cost a night's backup
_STAMP = "%Y%m%dT%H%M%S.%fZ"
_STAMP_PATTERN = "????????T??????.??????Z"
_DATED_OBJECT = f"{_STAMP_PATTERN}.tar"
_OTHER_BACKUP = "Use another backup. The home has not been touched."


class _NoBackup(BadInput):
    """The place could be read, and holds no usable manifest."""


class Manifest(msgspec.Struct, frozen=True):
    store_id: str
    sequence: int | None
    change_set_id: int
    made_at: datetime
    pipeline_version: str
    files: dict[str, str]  # SHA-256 by path within the home


def backup(home: Home, destination: Path) -> Path:
    """Writes a verified backup. It replaces an earlier one of the same store, and nothing else."""
    destination = destination.absolute()
    with writing_in(destination.parent), work_folder(destination.parent, "backup") as work:
        _assemble(home, work / "new", destination, listed_as=str(destination))
        _swap_in(work / "new", destination)
    return destination


def backup_keeping(home: Home, folder: Path, keep: int) -> Path:
    """Adds a dated backup to `folder`, then removes all but the newest `keep` of this store."""
    made = backup(home, folder / f"{_now():{_STAMP}}")
    store_id = read_manifest(made).store_id
    ours = [each for each in sorted(folder.glob(_STAMP_PATTERN)) if _store_id(each) == store_id]
    with work_folder(folder, "backup") as work:  # so that a kill leaves no half-removed backup
        for old in ours[: -max(keep, 1)]:
            old.rename(work / old.name)
    return made


def backup_to_object(home: Home, place: ObjectUrl, keep: int | None) -> tuple[ObjectUrl, Manifest]:
    """As `backup`, or with `keep` as `backup_keeping`."""
    url = place / f"{_now():{_STAMP}}.tar" if keep else place
    if not url.key:
        raise UsageError(f"{url} names no object.", "Add a name to it, or add --keep for dated backups.")
    # Listing comes first, so that a wrong bucket or key does not hold up the writer.
    if url.children():
        raise BadInput(f"{url} is a folder with objects in it.", "Give another name, or add --keep.")
    # In backups/, what a kill leaves is named by `redact`, until the next backup clears it away.
    with writing_in(folder := home.path / "backups"), work_folder(folder, "backup") as work:
        manifest = _assemble(home, work, url, listed_as=str(place / "" if keep else place))
        backup_archive.upload(work, [_MANIFEST, *manifest.files], url)
    if keep:
        ours = [each for each in _dated(place) if _store_id(each) == manifest.store_id]
        for old in ours[:-keep]:
            if old != url:  # the clock may have gone back
                old.delete()
    return url, manifest


def _assemble(home: Home, new: Path, destination: Path | ObjectUrl, listed_as: str) -> Manifest:
    with open_store(home, max(home.settings.store.lock_wait_seconds, _WAIT_SECONDS)) as store:
        state = store.save_state()
        _refuse_to_overwrite(destination, state.store_id)
        _add_to_list(home, listed_as)
        with atomic_write(new / _STORE) as copy:
            store.write_checked_copy(copy)
    configuration = _configuration(home)
    for name, file in configuration.items():
        _copy(file, new / name)
    _read_through(new / _STORE)
    hashes = {name: sha256_of(new / name) for name in (_STORE, *configuration)}
    position = state.position
    manifest = Manifest(state.store_id, position.sequence, position.change_set_id, _now(), VERSION, hashes)
    with atomic_write(new / _MANIFEST) as file:
        file.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return manifest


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
            places += Path(folder).glob(_STAMP_PATTERN)
    urls = {each for each in listed if "://" in each}
    places += map(Path, set(listed) - urls)
    folders = {each for each in places if os.path.exists(each / _STORE)}  # noqa: PTH110 (Path's may raise)
    return [*sorted(folders), *sorted(urls)]


def _add_to_list(home: Home, place: str) -> None:
    with atomic_write(home.backup_list_file) as file:
        file.write_bytes(msgspec.json.encode(sorted({*map(str, known_backups(home)), place})))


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
            is_dated = fnmatchcase(source.name, _DATED_OBJECT)
            _add_to_list(home, str(source).removesuffix(source.name if is_dated else ""))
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
        # The store goes last: until it is there, the restore can simply be run again.
        for name in sorted(names, key=lambda name: name == _STORE):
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
            raise BadInput(f"The backup {source} is damaged: {name} is missing.", _OTHER_BACKUP)
        if sha256_of(home.scratch / name) != digest:
            raise BadInput(f"The backup {source} is damaged: {name} is not as it was written.", _OTHER_BACKUP)
    _read_through(home.scratch / _STORE)


def _stage_file(home: Home, source: Path) -> Manifest:
    staged = home.scratch / _STORE
    _copy(source, staged)
    if evidence := damage_in(staged):
        raise BadInput(f"{source} is no backup, and no whole store: {evidence}", _OTHER_BACKUP)
    # A killed writer leaves committed changes in the log, which opening the copy for writing takes in.
    if wal_files(source) and real(source) != real(home.published_file):
        make_room_for_wal(home.path, staged)
        copy_wal(source, staged)
        with Database.open(staged) as db:
            db.execute("CHECKPOINT")
    with Database.open(staged, read_only=True) as db:
        format_version.format_of(db)
        store_id, sequence, change_set_id = db.rows(
            "SELECT store_id, sequence, change_set_id FROM internal.store, replication_state"
        )[0]
    return Manifest(store_id, sequence, change_set_id, _now(), VERSION, {_STORE: ""})


def read_manifest(folder: Path | ObjectUrl) -> Manifest:
    try:
        text = (
            _manifest_in_object(folder)
            if isinstance(folder, ObjectUrl)
            else (folder / _MANIFEST).read_bytes()
        )
        manifest = msgspec.json.decode(text, type=Manifest)
    except OSError:
        raise _NoBackup(
            f"{folder} is no backup: it has no {_MANIFEST}.", "Give a folder that `backup` wrote."
        ) from None
    except msgspec.DecodeError as error:
        raise _NoBackup(f"The backup {folder} is damaged: {_MANIFEST}: {error}.", _OTHER_BACKUP) from None
    if _STORE not in manifest.files or any(
        Path(name).is_absolute() or ".." in Path(name).parts for name in manifest.files
    ):
        raise _NoBackup(f"The backup {folder} is damaged: {_MANIFEST} lists the wrong files.", _OTHER_BACKUP)
    return manifest


def _manifest_in_object(url: ObjectUrl) -> bytes:
    if url.key and (text := backup_archive.first_file(url, _MANIFEST)):
        return text
    dated = _dated(url)
    remedy = f"The newest below it is {dated[-1]}." if dated else "Give an object that `backup` wrote."
    raise _NoBackup(f"There is no backup at {url}.", remedy)


def _dated(place: ObjectUrl) -> list[ObjectUrl]:
    return [each for each in place.children() if fnmatchcase(each.name, _DATED_OBJECT)]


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
    for file in map(Path, map(os.path.normpath, home.product_files)):
        if file.is_relative_to(home.path):
            files[str(file.relative_to(home.path))] = file
    return {name: file for name, file in files.items() if file.exists()}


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
        format_version.format_of(db)


def _refuse_to_overwrite(destination: Path | ObjectUrl, store_id: str) -> None:
    if isinstance(destination, ObjectUrl):
        if destination.size() is not None and _store_id(destination) != store_id:
            raise BadInput(
                f"{destination} exists, and is not an earlier backup of this store.", "Give another name."
            )
    elif destination.is_file() or (destination.is_dir() and any(destination.iterdir())):
        expected = (
            {_MANIFEST, *read_manifest(destination).files} if _store_id(destination) == store_id else set()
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
    for old in destination.parent.glob(f"{glob.escape(destination.name)}.{_STAMP_PATTERN}.replaced"):
        shutil.rmtree(old, ignore_errors=True)
    # Backups by store format 1 named their unfinished folders like this.
    for old in destination.parent.glob(".*.*.part"):
        if re.fullmatch(rf"\.({re.escape(destination.name)}|\d{{8}}T[\d.]+Z)\.\d+\.part", old.name):
            shutil.rmtree(old, ignore_errors=True)


def _move_aside(home: Home, names: list[str]) -> Path | None:
    folder = home.path / "backups" / f"replaced-{_now():{_STAMP}}"
    moves = {name: home.path / name for name in names}
    moves |= {log.name if log.name != _STORE else f"{_STORE}.wal": log for log in wal_files(home.store_file)}
    for name, file in moves.items():
        if file.exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.rename(folder / name)
    return folder if folder.exists() else None


def _store_id(folder: Path | ObjectUrl) -> str | None:
    try:
        return read_manifest(folder).store_id
    except _NoBackup:
        return None


def _now() -> datetime:
    return datetime.now(UTC)
