"""Holds stop upstream changes. They are kept in a file, so that one can be placed while a writer runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from filelock import FileLock

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, OnHold, UsageError
from osm_pipeline.store.state_file import current_state

if TYPE_CHECKING:
    from osm_pipeline.lineage.change_sets import Author


class Hold(msgspec.Struct, frozen=True):
    since: datetime
    actor: str
    note: str | None = None
    sequence: int | None = None  # the first that is held; None holds all
    findings: tuple[str, ...] = ()  # set when a guard placed the hold
    source_sha256: str | None = None
    released_by: str | None = None  # a lifted hold stays on file until the sequence it stopped has applied
    release_note: str | None = None
    request: str | None = None  # such as "the reload"; a guard then holds only that, and no diff

    def stops(self, sequence: int | None) -> bool:
        """Whether it stops this sequence. None means a reload or a feed switch, which every hold stops."""
        return not self.request and (sequence is None or sequence >= (self.sequence or 0))

    def summary(self) -> str:
        """Such as `the hold on sequence 9 by NAME`."""
        where = self.request or ("all updates" if self.sequence is None else f"sequence {self.sequence}")
        return f"the hold on {where} by {self.actor}"

    def describe(self) -> str:
        what = "Updates are" if self.sequence is None else f"Sequence {self.sequence} is"
        if self.findings:
            what = f"{self.request.capitalize()} is" if self.request else what
            return f"{what} on hold, stopped by a guard: {'; '.join(self.findings)}."
        note = f": {self.note}" if self.note else ""
        return f"{what} on hold, by {self.actor} since {self.since:%Y-%m-%d %H:%M} UTC{note}."


def read_holds(file: Path) -> list[Hold]:
    """Every hold on file, released or not. Store formats 1 and 2 stored a single one bare."""
    try:
        found: list[Hold] | Hold = msgspec.json.decode(file.read_bytes(), type=list[Hold] | Hold)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except msgspec.DecodeError as error:
        raise BadInput(f"{file} is damaged: {error}.", "Delete it to lift every hold.") from None
    return found if isinstance(found, list) else [found]


@contextmanager
def editing_holds(home: Home) -> Iterator[list[Hold]]:
    """The list to change. It is locked meanwhile, so that nobody overwrites another's hold."""
    with writing_in(home.path / "locks"), FileLock(home.path / "locks" / "holds.lock"):
        holds = read_holds(home.hold_file)
        yield holds
        if not holds:
            home.hold_file.unlink(missing_ok=True)
            return
        with atomic_write(home.hold_file) as temporary:
            temporary.write_bytes(msgspec.json.format(msgspec.json.encode(holds)))


def active_holds(home: Home, sequence: int | None = None) -> list[Hold]:
    """The holds that stop this sequence or, with none given, all in force. The earliest comes first."""
    holds = [hold for hold in read_holds(home.hold_file) if not hold.released_by and hold.stops(sequence)]
    return sorted(holds, key=lambda hold: hold.sequence or 0)


def active_hold(home: Home, sequence: int | None = None) -> Hold | None:
    return next(iter(active_holds(home, sequence)), None)


def describe_holds(holds: Sequence[Hold]) -> str:
    return " ".join(hold.describe() for hold in holds)


def refuse_if_held(home: Home, sequence: int | None = None) -> None:
    if holds := active_holds(home, sequence):
        guarded = [hold.sequence for hold in holds if hold.findings]
        look = f"See what it would do with `osm-pipeline impact --sequence {guarded[0]}`. " if guarded else ""
        raise OnHold(describe_holds(holds), f"{look}To go on: `osm-pipeline resume --actor NAME --note WHY`.")


def released_holds(home: Home, sequence: int | None = None) -> list[Hold]:
    """The lifted holds that had stopped this sequence. Its change set records them."""
    return [hold for hold in read_holds(home.hold_file) if hold.released_by and hold.stops(sequence)]


def recording_releases(author: "Author", released: Sequence[Hold]) -> "Author":
    """For a change set that these holds had stopped: who lifted them, and who placed each and why."""
    if not released:
        return author
    actor = author.actor or released[-1].released_by
    notes = [author.note]
    for hold in released:
        if hold.released_by == actor:
            notes.append(hold.release_note)
        else:
            notes.append(
                f"lifted by {hold.released_by}" + (f" ({hold.release_note})" if hold.release_note else "")
            )
    why = "; ".join(dict.fromkeys(filter(None, notes)))
    parts = [f"Released from hold: {why}" if why else "Released from hold"]
    for hold in released:
        reason = "; ".join(hold.findings) or hold.note
        parts.append(f"Held by {'a guard' if hold.findings else hold.actor}{f': {reason}' if reason else ''}")
    return replace(author, actor=actor, note=". ".join(parts))


def forget(home: Home, released: Sequence[Hold]) -> None:
    """Removes lifted holds from the file, once a change set that records them has committed."""
    if released:
        with editing_holds(home) as holds:
            holds[:] = [hold for hold in holds if hold not in released]


def place_hold(home: Home, actor: str | None, note: str | None = None, sequence: int | None = None) -> Hold:
    """Adds a hold beside any others. Raises UsageError for a sequence that is applied already."""
    reached = current_state(home).position.sequence
    if sequence is not None and reached is not None and sequence <= reached:
        raise UsageError(
            f"Sequence {sequence} is already applied; the store is at {reached}.",
            "Hold without a sequence to stop here, and mend features with `apply --reason correction`.",
        )
    hold = Hold(datetime.now(UTC), actor or home.settings.actor, note, sequence)
    with editing_holds(home) as holds:
        holds.append(hold)
    return hold


def resume(
    home: Home,
    actor: str | None,
    note: str | None = None,
    sequence: int | None = None,
    held_by: str | None = None,
) -> list[Hold]:
    """Lifts the holds that stop the earliest held sequence, and returns them. Those on later ones stand.

    `sequence` and `held_by` choose other holds, by where they stop and by who placed them.
    """
    next_sequence = (current_state(home).position.sequence or 0) + 1

    def stops_at(hold: Hold) -> int:
        return max(hold.sequence or 0, next_sequence)

    with editing_holds(home) as holds:
        active = [hold for hold in holds if not hold.released_by]
        chosen = [hold for hold in active if held_by in (None, hold.actor)]
        # Whoever lets the diffs go on has not thereby agreed to a reload that waits.
        chosen = [hold for hold in chosen if not hold.request] or (chosen if sequence is None else [])
        first = min(map(stops_at, chosen), default=None) if sequence is None else sequence
        lifted = [hold for hold in chosen if stops_at(hold) == first]
        if active and not lifted:
            listed = "; ".join(hold.summary() for hold in sorted(active, key=stops_at))
            raise UsageError("There is no such hold.", f"With --sequence or --held-by, choose {listed}.")
        released_by = actor or home.settings.actor
        holds[:] = [
            msgspec.structs.replace(hold, released_by=released_by, release_note=note)
            if hold in lifted
            else hold
            for hold in holds
        ]
    return lifted
