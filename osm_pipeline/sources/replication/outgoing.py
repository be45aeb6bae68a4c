"""The replication folder that the pipeline itself writes, in the layout of OpenStreetMap's own feeds."""

import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from osm_pipeline._util.files import atomic_write
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.replication.state import parse_state, properties_of, state_text
from osm_pipeline.sources.replication.transport import diff_path, sequence_path

START_ANEW = (
    "Give replication.folder a new, empty folder. "
    "Each tool that follows it must then import a new `osm-pipeline export pbf`."
)
_HEAD = "state.txt"
_FIRST_SECOND = 1_700_000_000  # in 2023, so that a sequence has nine digits at most until 2055


@dataclass(frozen=True)
class OutgoingState:
    sequence: int
    timestamp: datetime
    cursor: str  # the store, and the last change set that the sequence covers


def first_sequence() -> int:
    """A count of seconds, so that a new folder leaves a gap after any earlier one at the same address.

    A follower of the earlier folder then stops, where it would otherwise go on and miss some changes.
    """
    return int(time.time()) - _FIRST_SECOND


class OutgoingFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def newest(self) -> OutgoingState | None:
        """None for a folder that has not been started."""
        state = self._read(_HEAD)
        if not state and any(self.path.glob("[0-9][0-9][0-9]/*/*.osc.gz")):
            raise BadInput(f"{self.path} has diffs, but no {_HEAD}.", START_ANEW)
        # After a kill, the head may lag. imposm looks for the next state file itself, so that one counts.
        while state and (later := self.state(state.sequence + 1)):
            state = later
        return state

    def state(self, sequence: int) -> OutgoingState | None:
        return self._read(sequence_path(sequence, ".state.txt"))

    def diff_file(self, sequence: int) -> Path:
        return self.path / diff_path(sequence)

    def announce(self, state: OutgoingState) -> None:
        """Call it once the sequence's diff is in place."""
        text = state_text(state.sequence, state.timestamp)
        text += f"cursor={state.cursor}\n"
        for name in (sequence_path(state.sequence, ".state.txt"), _HEAD):
            if self._read(name) != state:
                with atomic_write(self.path / name) as temporary:
                    temporary.write_text(text, encoding="ascii")

    def remove_up_to(self, sequence: int) -> None:
        """The oldest go first, so that a kill leaves no gap."""
        oldest = sequence + 1
        while oldest > 0 and self.state(oldest - 1):
            oldest -= 1
        for each in range(oldest, sequence + 1):
            self.diff_file(each).unlink(missing_ok=True)
            (self.path / sequence_path(each, ".state.txt")).unlink()

    def _read(self, name: str) -> OutgoingState | None:
        file = self.path / name
        if not file.exists():
            return None
        data = file.read_bytes()
        state, properties = parse_state(data, str(file)), properties_of(data, str(file))
        if not (state.timestamp and (cursor := properties.get("cursor"))):
            raise BadInput(f"{file} was not written by osm-pipeline.", START_ANEW)
        return OutgoingState(state.sequence, state.timestamp, cursor)
