"""Removes text from the store and the files beside it. Each function may be run again."""

import gzip
import shutil
import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import numpy as np
from msgspec import structs

from osm_pipeline._util.files import atomic_write, is_locked, move_durably, writing_in
from osm_pipeline._util.progress import silent
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.ingest.reclassify import reclassify_if_due
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.lineage.removal_list import RedactedVersions, Removal
from osm_pipeline.model.keys import TYPE_NAMES, id_of, make_key, type_of
from osm_pipeline.operations.session import Session
from osm_pipeline.products.refresh.watermarks import empty_products
from osm_pipeline.products.tiles import mbtiles
from osm_pipeline.sources.files.xml_values import location
from osm_pipeline.stewardship.holds import editing_holds
from osm_pipeline.stewardship.removal.contents import State, are_alike
from osm_pipeline.stewardship.removal.work import Applied, Work, applied_in, mark_purged
from osm_pipeline.store import schema
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.compaction import compact_format_2
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.live import Store
from osm_pipeline.store.rewrite import copy_afresh
from osm_pipeline.store.wal import copy_wal, make_room_for_wal, wal_files

_SECONDS_IN_USE = 60


def remove_from_tables(writer: Writer, work: Work, author: Author) -> Applied:
    """As one change set. The products must be refreshed afterwards."""
    with writer.change_set("redaction", author) as change:
        applied = work.apply(change)
        empty_products(change.store)
    return applied


def drop_cached_diffs(home: Home) -> None:
    shutil.rmtree(home.cache / "diffs", ignore_errors=True)


def drop_leftovers(home: Home) -> None:
    """What failed downloads and killed writes have left."""
    for folder in home.cache.glob("downloads/*"):
        if not is_locked(folder / ".lock"):
            shutil.rmtree(folder, ignore_errors=True)
    for pattern in (f".{home.state_file.name}.*.part", "backups/[!.]*/.*.part"):
        for file in home.path.glob(pattern):
            file.unlink()
    for file in home.cache.glob("*.part"):
        with suppress(FileNotFoundError):  # the changeset feed may be reading one, without the store's lock
            if time.time() - file.stat().st_mtime > _SECONDS_IN_USE:
                file.unlink()


def clean_holds(home: Home) -> None:
    clean = Names.of(home).without_mentions
    with editing_holds(home) as holds:
        for number, hold in enumerate(holds):
            notes = {name: clean(text) for name in ("note", "release_note") if (text := getattr(hold, name))}
            holds[number] = structs.replace(hold, findings=(*map(clean, hold.findings),), **notes)


def clean_tiles(store: Store) -> None:
    """Tiles that are switched off, or whose refresh has failed, may still show the text."""
    home = store.home
    for file in {home.tiles_file, *mbtiles.tilesets_in(home.path).values()}:
        stamp = mbtiles.read_stamp(file) if file.exists() else None
        if stamp and stamp.change_set_id == store.position().change_set_id:
            mbtiles.vacuum(file, home.scratch)
        else:
            mbtiles.remove(file)


def clean_outgoing_diffs(store: Store, versions: RedactedVersions) -> None:
    """Also in the folders of the home that were the outgoing one before."""
    home = store.home
    folders = {each.parent for each in home.path.glob("*/state.txt") if b"\ncursor=" in each.read_bytes()}
    present = ElementTables(store).current(np.array(sorted(versions), np.int64)).to_pylist()
    for folder in filter(Path.exists, {*folders, *filter(None, [home.outgoing_folder])}):
        _clean_folder(folder, versions, {each["key"]: each for each in present})


def _clean_folder(folder: Path, versions: RedactedVersions, present: Mapping[int, State]) -> None:
    """A folder's versions may run ahead of upstream's, so any from the first redacted number on may be one.

    Of those, only the element's present state stays. So every follower still ends up with that.
    """
    keys = {(TYPE_NAMES[type_of(key)], str(id_of(key))): key for key in versions}
    starts = [f'<{name} id="{number}"'.encode() for name, number in keys]

    def must_go(element: ElementTree.Element) -> bool:
        if (key := keys.get((element.tag, element.attrib["id"]))) is None:
            return False
        may_be_redacted = int(element.get("version", 0)) >= min(versions[key])
        return may_be_redacted and not are_alike(_state_of(element), present[key])

    with writing_in(folder):
        for file in folder.glob("*/*/.*.part"):
            file.unlink()
        for file in folder.glob("*/*/*.osc.gz"):
            text = _unpacked(file)
            if not any(start in text for start in starts):
                continue
            root = ElementTree.fromstring(text)
            gone = [
                (block, each) for block in root for each in block if must_go(each) and block.tag != "delete"
            ]
            for block, each in gone:
                block.remove(each)
            if gone:
                with atomic_write(file) as temporary:
                    temporary.write_bytes(
                        gzip.compress(ElementTree.tostring(root, "UTF-8", xml_declaration=True))
                    )


def _state_of(element: ElementTree.Element) -> State:
    x, y = location(element.attrib) or (None, None)
    members = [each.attrib for each in element.iter("member")]
    return {
        "visible": True,
        "tags": {each.attrib["k"]: each.attrib["v"] for each in element.iter("tag")},
        "x": x,
        "y": y,
        "refs": [int(each.attrib["ref"]) for each in element.iter("nd")]
        or [make_key(TYPE_NAMES.index(each["type"]), int(each["ref"])) for each in members],
        "roles": [each["role"] for each in members],
    }


def _unpacked(file: Path) -> bytes:
    try:
        return gzip.decompress(file.read_bytes())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(
            f"{file} is damaged: {error}.", "Put a whole copy in its place, or delete it."
        ) from None


def own_copies(home: Home) -> list[Path]:
    """The stores that a migration, a restore or a rollback has put aside. A backup has a manifest."""
    files = home.path.glob(f"backups/[!.]*/{home.store_file.name}")
    return sorted(file for file in files if not file.with_name("backup.json").exists())


def clean_own_copies(
    session: Session, store: Store, removals: Collection[Removal], author: Author
) -> list[Path]:
    """They may be the only record of some corrections, so they stay. Returns the folders where it failed."""
    failed = []
    for file in own_copies(store.home):
        try:
            if not has_had(file, removals):
                _clean_copy(session, store, file, removals, author)
        except (duckdb.Error, BadInput):  # it may have been put aside because it is damaged
            failed.append(file.parent)
    return failed


def has_had(file: Path, removals: Collection[Removal]) -> bool:
    """Whether this store's file was written anew after all of them."""
    with suppress(duckdb.Error), Database.open(file, read_only=True) as db:
        return all(map(applied_in(db).get, removals))
    return False


def _clean_copy(
    session: Session, beside: Store, file: Path, removals: Collection[Removal], author: Author
) -> None:
    home = beside.home
    shutil.copyfile(file, staged := home.scratch / f"{file.parent.name}.duckdb")
    make_room_for_wal(home.path, staged)
    copy_wal(file, staged)
    with Database.open(staged) as db:
        db.execute("CHECKPOINT")
        version = schema.format_of(db)
    with Store(home, beside.lock, staged) as store:
        # The copy from before a migration is the way back to the earlier release, so it keeps its format.
        if version == 2 and not (work := Work(store, removals)).in_the_table:
            with store.transaction():
                work.empty_history()
                empty_products(store)
            compact_format_2(store)
        else:
            schema.migrate(store, version)
            reclassify_if_due(writer := session.writer_of(store), silent)
            remove_from_tables(writer, Work(store, removals), author)
            mark_purged(store)
        fresh = copy_afresh(store)
    staged.unlink()
    move_durably(fresh, temporary := file.with_name(f".{file.name}.removal.part"))
    for log in wal_files(file):
        log.unlink()
    move_durably(temporary, file)
