"""Brings the inputs' tables in step with their files. Each change is a change set of its own."""

import hashlib
import shutil
from typing import Any

import duckdb
import msgspec

from osm_pipeline._util.files import is_disk_full, sha256_of
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.plurals import counted
from osm_pipeline.errors import BadInput
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.inputs.stamps import is_arriving, stamp_of_input
from osm_pipeline.inputs.tables import drop_input, inputs_in_force, write_input
from osm_pipeline.lineage.change_sets import SERVICE, Author, Source
from osm_pipeline.products.refresh.graph import configured_products
from osm_pipeline.store.state_file import InputState, read_state, update_state

_BEING_WRITTEN = "It is read as soon as that has ended."


def read_inputs(writer: Writer, author: Author = SERVICE) -> None:
    """One that cannot be read keeps its table as it was, and the state file says why."""
    home, in_force = writer.store.home, inputs_in_force(writer.store)
    known = state.inputs if (state := read_state(home)) else {}
    if not (in_force or known or home.settings.inputs):
        return
    configured_products(home)  # checks the names
    for name in sorted(in_force.keys() - home.settings.inputs.keys()):
        with writer.change_set("input", author.doing(f"Removes the input {name}")) as change:
            drop_input(change.draft, name)
    now = {}
    for name in home.settings.inputs:
        stamp, before = stamp_of_input(home, name), in_force.get(name)
        version = before["change_set_id"] if before else None
        if name in known and (known[name].stamp, known[name].change_set_id) == (stamp, version):
            now[name] = known[name]
            continue
        try:
            now[name] = InputState(stamp, _read(writer, name, stamp, before, author))
        except BadInput as error:
            kept = "keeps its last good rows" if before else "has no table yet"
            now[name] = InputState(stamp, version, f"The input {name} {kept}. {error.cause} {error.remedy}")
    update_state(home, inputs=now)


def _read(writer: Writer, name: str, stamp: str, before: dict[str, Any] | None, author: Author) -> int:
    """Returns the change set of the version that is in force afterwards."""
    from osm_pipeline.inputs.files import has_shapes, read_input

    store, home = writer.store, writer.store.home
    settings, (origin, *beside) = home.settings.inputs[name], home.input_files(name)
    if not before and store.has_table(name):
        raise BadInput("The store already has a table or view of that name.", "Choose another name.")
    # It is read from a copy, so that the hash is that of the rows.
    shutil.rmtree(folder := home.scratch / "input", ignore_errors=True)
    folder.mkdir()
    try:
        if not origin.is_file() or origin.samefile(store.path):
            raise BadInput(f"There is no file {origin}.", "Put it there, or correct the setting `file`.")
        files = [origin, *(each for each in beside if each.exists())]
        copies = [shutil.copyfile(each, folder / f"input{each.suffix.lower()}") for each in files]
    except OSError as error:
        if is_disk_full(error):
            raise
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.", "Check its permissions.") from None
    if is_arriving(home, name) or stamp_of_input(home, name) != stamp:
        raise BadInput(f"{origin} is still being written.", _BEING_WRITTEN)
    hashes = [*map(sha256_of, copies)]
    about = {
        "sha256": hashlib.sha256("".join(hashes).encode()).hexdigest() if hashes[1:] else hashes[0],
        "settings": msgspec.json.encode(
            {each: getattr(settings, each) for each in ("key", "layer", "crs")}
        ).decode(),
        "attribution": settings.attribution,
    }
    if before and all(before[column] == value for column, value in about.items()):
        return int(before["change_set_id"])
    rows = read_input(copies[0], origin, settings)
    what = f"Reads the input {name}, with {counted(len(rows), 'row')}"
    try:
        with writer.change_set("input", author.doing(what), Source(str(origin), about["sha256"])) as change:
            write_input(change.draft, name, rows, has_shapes(rows), settings.key, about, before)
    except (duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError) as error:
        if is_interruption(error):
            raise
        raise BadInput(
            f"{origin} cannot become a table: {str(error).splitlines()[0]}", "Simplify its columns."
        ) from None
    return change.recorded.change_set_id
