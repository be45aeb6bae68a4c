"""What a backup says of itself, and the order of dated backups."""

from collections.abc import Collection
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

import msgspec

from osm_pipeline._util.object_storage import ObjectUrl
from osm_pipeline.errors import BadInput
from osm_pipeline.operations import backup_archive

MANIFEST = "backup.json"
STORE = "osm.duckdb"
STAMP_PATTERN = "????????T??????.??????Z"
DATED_OBJECT = f"{STAMP_PATTERN}.tar"
OTHER_BACKUP = "Use another backup. The home has not been touched."

Place = TypeVar("Place", Path, ObjectUrl)
Decision = tuple[int, datetime]  # a steward's change set. Ids repeat after a restore, but times do not.


class _NoBackup(BadInput):
    """The place could be read, and holds no usable manifest."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    store_id: str
    sequence: int | None
    change_set_id: int
    made_at: datetime
    pipeline_version: str
    number: int = 0  # orders the backups in one place, whatever the clock said; 0 before store format 3
    last_decision: Decision | None = None
    files: dict[str, str]  # SHA-256 by path within the home

    def knows_more_than(self, change_set_id: int, decisions: Collection[Decision]) -> bool:
        """Whether it may hold a steward's work that a store in that state lacks."""
        if not self.number:
            return self.change_set_id > change_set_id
        return self.last_decision is not None and self.last_decision not in decisions


def read_manifest(folder: Path | ObjectUrl) -> Manifest:
    try:
        text = (
            _manifest_in_object(folder) if isinstance(folder, ObjectUrl) else (folder / MANIFEST).read_bytes()
        )
        manifest = msgspec.json.decode(text, type=Manifest)
    except OSError:
        raise _NoBackup(
            f"{folder} is no backup: it has no {MANIFEST}.", "Give a folder that `backup` wrote."
        ) from None
    except msgspec.DecodeError as error:
        raise _NoBackup(f"The backup {folder} is damaged: {MANIFEST}: {error}.", OTHER_BACKUP) from None
    if STORE not in manifest.files or any(
        Path(name).is_absolute() or ".." in Path(name).parts for name in manifest.files
    ):
        raise _NoBackup(f"The backup {folder} is damaged: {MANIFEST} lists the wrong files.", OTHER_BACKUP)
    return manifest


def manifest_if_any(place: Path | ObjectUrl) -> Manifest | None:
    try:
        return read_manifest(place)
    except _NoBackup:
        return None


def dated_backups(folder: Place) -> dict[Place, Manifest]:
    """Those of every store, in the order in which each store's were made."""
    if isinstance(folder, ObjectUrl):
        places = [each for each in folder.children() if fnmatchcase(each.name, DATED_OBJECT)]
    else:
        places = [*folder.glob(STAMP_PATTERN)]
    found = {each: manifest for each in places if (manifest := manifest_if_any(each))}
    order = sorted(found, key=lambda each: (found[each].number, found[each].change_set_id, each.name))
    return {each: found[each] for each in order}


def _manifest_in_object(url: ObjectUrl) -> bytes:
    if url.key and (text := backup_archive.first_file(url, MANIFEST)):
        return text
    dated = [*dated_backups(url)]
    remedy = f"The newest below it is {dated[-1]}." if dated else "Give an object that `backup` wrote."
    raise _NoBackup(f"There is no backup at {url}.", remedy)
