"""Backups: a folder with the store, its configuration, and a manifest of their hashes."""

import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import msgspec

from osm_pipeline.errors import BadInput
from osm_pipeline.files import move_durably, sha256_of, writing_in, written_aside
from osm_pipeline.home import Home
from osm_pipeline.store import schema
from osm_pipeline.store.database import Database, quoted
from osm_pipeline.store.live import open_store, writing
from osm_pipeline.store.state_file import read_state
from osm_pipeline.version import VERSION

_MANIFEST = "backup.json"
_STORE = "osm.duckdb"
_OUTSIDE_MAPPING = "mapping.backup.toml"
_WAIT_SECONDS = 900  # a full tile build or a deep reconciliation must not cost a night's backup
_STAMP = "%Y%m%dT%H%M%S.%fZ"
_OTHER_BACKUP = "Use another backup. The home has not been touched."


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
    aside = destination.with_name(f".{destination.name}.{os.getpid()}.part")
    try:
        with writing_in(destination.parent):
            with open_store(home, max(home.settings.store.lock_wait_seconds, _WAIT_SECONDS)) as store:
                state = store.save_state()
                _refuse_to_overwrite(destination, state.store_id)
                aside.mkdir(parents=True)
                store.copy_to(aside / _STORE)
            configuration = _configuration(home)
            for name, file in configuration.items():
                _copy(file, aside / name)
            _read_through(aside / _STORE)
            hashes = {name: sha256_of(aside / name) for name in (_STORE, *configuration)}
            position = state.position
            manifest = Manifest(
                state.store_id, position.sequence, position.change_set_id, _now(), VERSION, hashes
            )
            with written_aside(aside / _MANIFEST) as file:
                file.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
            _swap_in(aside, destination)
    finally:
        shutil.rmtree(aside, ignore_errors=True)
    return destination


def backup_keeping(home: Home, folder: Path, keep: int) -> Path:
    """Adds a dated backup to `folder`, then removes all but the newest `keep` of this store."""
    made = backup(home, folder / f"{_now():{_STAMP}}")
    store_id = read_manifest(made).store_id
    ours = [each for each in sorted(folder.glob("????????T??????.??????Z")) if _store_id(each) == store_id]
    for old in ours[: -max(keep, 1)]:
        shutil.rmtree(old)
    return made


def restore(home: Home, source: Path, *, force: bool = False) -> tuple[Manifest, Path | None]:
    """Verifies the backup and puts it in place. Also returns where a replaced store was moved to."""
    manifest = read_manifest(source)
    with writing(home):
        if home.store_file.exists() and not force:
            state = read_state(home)
            raise BadInput(
                f"{home.path} has a store already"
                + (f", at sequence {state.position.sequence}." if state else "."),
                "Restore into another --home, or add --force to move this store aside.",
            )
        for name, digest in manifest.files.items():
            if not (source / name).is_file():
                raise BadInput(f"The backup {source} is damaged: {name} is missing.", _OTHER_BACKUP)
            _copy(source / name, home.scratch / name)
            if sha256_of(home.scratch / name) != digest:
                raise BadInput(
                    f"The backup {source} is damaged: {name} is not as it was written.", _OTHER_BACKUP
                )
        _read_through(home.scratch / _STORE)
        replaced = _move_aside(
            home, [*manifest.files, f"{_STORE}.wal", home.settings_file.name, home.hold_file.name]
        )
        for derived in (home.state_file, *home.path.glob(f"{home.tiles_file.name}*")):
            derived.unlink(missing_ok=True)
        # The store goes last: until it is there, the restore can simply be run again.
        for name in sorted(manifest.files, key=lambda name: name == _STORE):
            (home.path / name).parent.mkdir(parents=True, exist_ok=True)
            move_durably(home.scratch / name, home.path / name)
    return manifest, replaced


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
    except OSError:
        raise BadInput(
            f"{folder} is no backup: it has no {_MANIFEST}.", "Give a folder that `backup` wrote."
        ) from None
    except msgspec.DecodeError as error:
        raise BadInput(f"The backup {folder} is damaged: {_MANIFEST}: {error}.", _OTHER_BACKUP) from None
    if _STORE not in manifest.files or any(
        Path(name).is_absolute() or ".." in Path(name).parts for name in manifest.files
    ):
        raise BadInput(f"The backup {folder} is damaged: {_MANIFEST} lists the wrong files.", _OTHER_BACKUP)
    return manifest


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
    return {name: file for name, file in files.items() if file.exists()}


def _copy(source: Path, target: Path) -> None:
    with written_aside(target) as aside:
        # A read-only backup must not give a read-only store, nor a secret become readable.
        aside.touch(source.stat().st_mode & 0o666 | 0o600)
        shutil.copyfile(source, aside)


def _read_through(file: Path) -> None:
    """Reads every value, which makes DuckDB verify every block's checksum."""
    try:
        with Database.open(file, read_only=True, memory_limit_mb=512) as db:
            schema.format_of(db)
            for names in db.rows(
                "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'osm'"
            ):
                db.rows(f"SELECT max(hash(COLUMNS(*))) FROM {'.'.join(map(quoted, names))}")
    except duckdb.Error as error:
        raise BadInput(
            f"The copy of the store is damaged: {str(error).splitlines()[0]}",
            "Check the disks, and keep older backups.",
        ) from None


def _refuse_to_overwrite(destination: Path, store_id: str) -> None:
    if destination.is_file() or (destination.is_dir() and any(destination.iterdir())):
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
    old = destination.with_name(f"{destination.name}.{_now():{_STAMP}}.replaced")
    if destination.exists():
        destination.rename(old)
    move_durably(new, destination)
    shutil.rmtree(old, ignore_errors=True)


def _move_aside(home: Home, names: list[str]) -> Path | None:
    folder = home.path / "backups" / f"replaced-{_now():{_STAMP}}"
    for name in names:
        if (home.path / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (home.path / name).rename(folder / name)
    return folder if folder.exists() else None


def _store_id(folder: Path) -> str | None:
    try:
        return read_manifest(folder).store_id
    except BadInput:
        return None


def _now() -> datetime:
    return datetime.now(UTC)
