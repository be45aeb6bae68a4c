"""Holds: a steward or a guard stops upstream changes. A file, so that it can be set while a writer runs."""

from datetime import UTC, datetime

import msgspec

from osm_pipeline.errors import BadInput, OnHold
from osm_pipeline.files import written_aside
from osm_pipeline.home import Home


class Hold(msgspec.Struct, frozen=True):
    since: datetime
    actor: str
    note: str | None = None
    sequence: int | None = None  # the first that is held; None holds all
    findings: tuple[str, ...] = ()  # set when a guard placed the hold
    source_sha256: str | None = None
    released_by: str | None = None  # a lifted hold stays on file until the sequence it stopped has applied
    release_note: str | None = None

    def describe(self) -> str:
        what = "Updates are" if self.sequence is None else f"Sequence {self.sequence} is"
        if self.findings:
            return f"{what} on hold, stopped by a guard: {'; '.join(self.findings)}."
        note = f": {self.note}" if self.note else ""
        return f"{what} on hold, by {self.actor} since {self.since:%Y-%m-%d %H:%M} UTC{note}."

    def error(self) -> OnHold:
        look = f"See what it would do with `osm-pipeline impact --sequence {self.sequence}`. " * bool(
            self.findings
        )
        return OnHold(self.describe(), f"{look}To go on: `osm-pipeline resume --actor NAME --note WHY`.")


def read_hold(home: Home) -> Hold | None:
    """The hold on file, released or not."""
    try:
        return msgspec.json.decode(home.hold_file.read_bytes(), type=Hold)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise BadInput(f"{home.hold_file} is damaged: {error}.", "Delete it to lift the hold.") from None


def standing_hold(home: Home, sequence: int | None = None) -> Hold | None:
    """The hold that stops this sequence or, with none given, any hold in force."""
    hold = read_hold(home)
    if not hold or hold.released_by or (sequence is not None and sequence < (hold.sequence or 0)):
        return None
    return hold


def refuse_if_held(home: Home, sequence: int | None = None) -> None:
    if hold := standing_hold(home, sequence):
        raise hold.error()


def place_hold(home: Home, actor: str | None, note: str | None = None, sequence: int | None = None) -> Hold:
    """A guard's hold that is in force stays as it is, so that its findings are not lost."""
    standing = standing_hold(home)
    if standing and standing.findings:
        return standing
    return write_hold(home, Hold(datetime.now(UTC), actor or home.settings.actor, note, sequence))


def resume(home: Home, actor: str | None, note: str | None = None) -> Hold | None:
    """Lifts the hold in force and returns it. A release covers only the diff that the guard saw."""
    hold = standing_hold(home)
    if hold:
        write_hold(
            home, msgspec.structs.replace(hold, released_by=actor or home.settings.actor, release_note=note)
        )
    return hold


def release_for(home: Home, sequence: int) -> Hold | None:
    """The lifted hold that had stopped this sequence, if any."""
    hold = read_hold(home)
    return hold if hold and hold.released_by and sequence >= (hold.sequence or 0) else None


def write_hold(home: Home, hold: Hold) -> Hold:
    with written_aside(home.hold_file) as aside:
        aside.write_bytes(msgspec.json.format(msgspec.json.encode(hold)))
    return hold
