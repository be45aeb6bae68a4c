"""`redact` and `forget`: a recorded removal, after which no file of the home has the text.

A request only adds to the list of removals. `carry_out` does the rest, and every writer calls it first if it
is due. So a killed removal, a restored store and a new load all take the same path as the command itself.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import duckdb

from osm_pipeline._util.plurals import counted
from osm_pipeline.alerts.collect import clean_outbox
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, PipelineError, UsageError
from osm_pipeline.ingest.changesets.inbox import remove_waiting_names
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author, require_actor
from osm_pipeline.lineage.forgetting import mappers_in
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.lineage.removal_list import (
    Removal,
    Request,
    has_text_to_keep_out,
    read_removals,
    versions_in,
    write_removals,
)
from osm_pipeline.model.keys import label
from osm_pipeline.operations import removal_files
from osm_pipeline.operations.backup import known_backups
from osm_pipeline.operations.outgoing_feed import extend_outgoing_feed
from osm_pipeline.operations.results import RemovalResult
from osm_pipeline.operations.session import Session
from osm_pipeline.products.refresh.graph import declared_graph
from osm_pipeline.region import recent_diffs
from osm_pipeline.stewardship.removal.versions import refuse_unless_replaced
from osm_pipeline.stewardship.removal.work import Work, applied_in, mark_purged, recorded_in, with_names_found
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store, open_locked
from osm_pipeline.store.published import publish
from osm_pipeline.store.rewrite import copy_afresh, put_in_place
from osm_pipeline.store.state_file import read_state

_AGAIN = Request(note="Repeats earlier removals that this store lacked")
_IN_TAGS = """
    SELECT count(DISTINCT feature_key) FROM internal.version
    WHERE list_any_value(list_filter(map_values(tags), lambda text: contains(text, ?))) IS NOT NULL
"""


def redact(session: Session, key: int, versions: Collection[int], author: Author) -> RemovalResult:
    if not versions:
        raise UsageError("No version was given.", "Give --version N.")
    require_actor(author, "A redaction")
    with session.open() as writer:
        refuse_unless_replaced(writer.store, key, versions)
        what = f"Redacts version {', '.join(map(str, sorted({*versions})))} of {label(key)}"
        _request(writer.store.home, [Removal("version", label(key), each) for each in versions], author, what)
        return carry_out(session, writer, is_asked_for=True)


def forget(session: Session, mappers: Collection[str], author: Author) -> RemovalResult:
    if not mappers:
        raise UsageError("No mapper was given.", "Give --mapper NAME.")
    require_actor(author, "Forgetting a name")
    with session.open() as writer:
        warnings = _request_forgetting(writer.store, mappers, author)
        result = carry_out(session, writer, is_asked_for=True)
    result.warnings.extend(session.notice(warnings))
    return result


def _request_forgetting(store: Store, mappers: Collection[str], author: Author) -> list[str]:
    """Returns warnings."""
    home, known, warnings = store.home, {*mappers_in(store)}, []
    names = Names.of(home)
    for mapper in mappers:
        # With "drop", the store cannot tell who its mappers are, but comments may name them.
        is_known = known.intersection(names.spellings(mapper)) or names.policy == "drop"
        if not mapper.strip() or not (is_known or names.is_forgotten(mapper)):
            raise BadInput(
                f"The store has no mapper {mapper!r}, so nobody was forgotten.",
                "`osm-pipeline changes --by mapper` lists the names.",
            )
    what = "Forgets a mapper's name" if len(mappers) == 1 else f"Forgets the names of {len(mappers)} mappers"
    _request(home, set().union(*map(names.removals_for, mappers)), author, what)
    for number, mapper in enumerate(mappers, start=1):  # by number, since a warning may be logged
        name = "The name" if len(mappers) == 1 else f"Name {number} of {len(mappers)}"
        if any(mapper in each.mappers or mapper in (each.name or "") for each in home.settings.guards.watch):
            warnings.append(f"{name} is also in a guard in {home.settings_file}, which stays.")
        if features := store.value(_IN_TAGS, [mapper]):
            warnings.append(f"{name} also stands in the tags of {counted(features, 'feature')}, which stay.")
        if store.value("SELECT count(*) FROM change_set WHERE actor = ?", [mapper]):
            warnings.append(f"{name} is also the actor of some change sets, which stays.")
    return warnings


def _request(home: Home, more: Collection[Removal], author: Author, what: str) -> None:
    declared_graph(home)  # a mistake in the products' settings would stop it half way
    removals = {*read_removals(home).removals, *more}
    note = author.note and Names(home, removals).without_mentions(author.note)
    write_removals(home, removals, Request(author.actor, Author(note=note).doing(what).note))


def is_due(store: Store) -> bool:
    """Also adds to the home's list what only a store has, such as one that came from another home."""
    home, found = store.home, recorded_in(store)
    listed, state = read_removals(home), read_state(home)
    if not home.removals_file.exists() and not (state and state.published_revision is not None):
        # The store may have taken the place of one whose removals an earlier release made.
        for file in filter(Path.exists, (home.published_file, *removal_files.own_copies(home))):
            with suppress(duckdb.Error), Database.open(file, read_only=True) as db:
                found |= recorded_in(db)
    removals = {*listed.removals, *found}
    if removals and (
        len(removals) > len(listed.removals)
        or not (
            listed.unfinished or (all(map(applied_in(store).get, removals)) and not Work(store, removals))
        )
    ):
        listed = write_removals(home, removals, listed.unfinished or _AGAIN)
    return bool(listed.unfinished)


def carry_out(session: Session, writer: Writer, *, is_asked_for: bool = False) -> RemovalResult:
    """It closes the writer's store."""
    store = writer.store
    home, listed = store.home, read_removals(store.home)
    request = listed.unfinished or _AGAIN
    author = Author(request.actor, request.note)
    removals = write_removals(home, with_names_found(store, listed.removals), request).removals
    work = Work(store, removals)
    applied = removal_files.remove_from_tables(writer, work, author) if work or is_asked_for else None
    written = session.finish(writer, no_publish=True)
    warnings = [*(applied.warnings if applied else ()), *_lacking_key(home, removals)]
    if applied and any(home.delta_folder.glob("*.json")):
        warnings.append("The Delta tables keep the text until this region's next `sync --delta`.")
    is_stale = not all(applied_in(store).values())
    if is_stale:
        if versions_in(removals):
            recent_diffs.forget(home)
            removal_files.clean_tiles(store)
        session.progress("Writing the store anew", 0, None)
        copy = copy_afresh(store)
    store.close()
    if is_stale:
        put_in_place(home, copy)
    with open_locked(home, store.lock, is_new=is_stale) as fresh:
        mark_purged(fresh)
        publish(fresh)
        home.spare_file.unlink(missing_ok=True)
        unclean = removal_files.clean_own_copies(session, fresh, removals, author)
        try:
            _clean_the_rest(fresh, removals)
            write_removals(home, removals, None)
        except PipelineError as error:  # it must not hold up the diffs, and the next writer tries again
            if is_asked_for:
                raise
            warnings.append(f"A removal is not finished. {error.cause} {error.remedy}")
        store_id = fresh.save_state().store_id
    written.warnings.extend(session.notice(warnings))
    backups = _backups_holding(home, store_id, applied.held_since if applied else 1, removals, unclean)
    return RemovalResult(**vars(written), backups=backups)


def clean_cache(store: Store) -> None:
    """For every writer. Diffs come with all their names and versions, so they must not stay."""
    if store.lock.is_ours and has_text_to_keep_out(home := store.home):
        removal_files.drop_cached_diffs(home)
        with suppress(PipelineError):  # delivering the changesets reports it
            remove_waiting_names(home)


def _clean_the_rest(store: Store, removals: Collection[Removal]) -> None:
    home = store.home
    extend_outgoing_feed(store)
    removal_files.drop_cached_diffs(home)
    removal_files.drop_leftovers(home)
    clean_outbox(store, removals)
    if versions := versions_in(removals):
        removal_files.clean_outgoing_diffs(store, versions)
    if any(each.kind != "version" for each in removals):
        removal_files.clean_holds(home)
        remove_waiting_names(home, home.settings.store.lock_wait_seconds)


def _lacking_key(home: Home, removals: Collection[Removal]) -> list[str]:
    if home.pseudonym_file.exists() or all(each.salt or each.kind != "name" for each in removals):
        return []
    return [
        f"Some forgotten mappers are known only by their pseudonyms. Copy {home.pseudonym_file.name} from "
        f"the store's first home or from a backup into {home.path}, or their later edits will name them."
    ]


def _backups_holding(
    home: Home, store_id: str, held_since: int, removals: Collection[Removal], unclean: Collection[Path]
) -> list[Path | str]:
    """All but those that are too old to have had it, and those that have had the removal."""
    cleaned = {file.parent for file in removal_files.own_copies(home)}.difference(unclean)

    def is_clean(folder: Path) -> bool:
        if folder in cleaned or removal_files.has_had(file := folder / home.store_file.name, removals):
            return True
        with suppress(duckdb.Error), Database.open(file, read_only=True) as db:
            sql = "SELECT store_id = ? AND change_set_id < ? FROM internal.store, replication_state"
            return bool(db.value(sql, [store_id, held_since]))
        return False

    return [each for each in known_backups(home) if isinstance(each, str) or not is_clean(each)]
