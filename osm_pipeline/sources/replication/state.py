"""Replication state files: Java properties that give a sequence number and its time."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from osm_pipeline.errors import BadInput

# Old planet state files list open transactions, which makes them some kilobytes long.
MAX_STATE_BYTES = 1 << 20

_PROPERTY = re.compile(r"([\w.-]+)\s*[=:]\s*(.*)")
_NUMBER = re.compile(r"[0-9]{1,18}")
# Stricter than fromisoformat, which would take a time that was cut after its date or hour.
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?")


@dataclass(frozen=True)
class FeedState:
    """A position in a feed. The timestamp is in UTC, and None when the feed does not give one."""

    sequence: int
    timestamp: datetime | None


def parse_state(data: bytes, origin: str) -> FeedState:
    """Read a state file. Raises BadInput, naming `origin`, if it is unusable or visibly cut short."""
    if len(data) > MAX_STATE_BYTES:
        raise _unusable(origin, f"it is larger than {MAX_STATE_BYTES:,} bytes")
    properties = properties_of(data, origin)
    if "sequenceNumber" not in properties:
        raise _unusable(origin, "it has no sequenceNumber")
    if not _NUMBER.fullmatch(properties["sequenceNumber"]):
        raise _unusable(origin, "its sequenceNumber is not a whole number of at most 18 digits")
    sequence = int(properties["sequenceNumber"])
    if "timestamp" in properties:
        return FeedState(sequence, _timestamp(properties["timestamp"], origin))
    if ends_in_number(data):
        raise _unusable(origin, "it stops in its sequenceNumber line, so digits may be missing")
    return FeedState(sequence, None)


def state_text(sequence: int, timestamp: datetime) -> str:
    escaped = iso_time(timestamp).replace(":", "\\:")
    return f"sequenceNumber={sequence}\ntimestamp={escaped}\n"


def iso_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def ends_in_number(data: bytes) -> bool:
    """Whether the file stops right after the sequence's digits, as a half-written one could."""
    return re.search(r"sequenceNumber\s*[=:]\s*[0-9]+\Z", _decode(data)) is not None


def _decode(data: bytes) -> str:
    # Comments may be in any encoding; the values that matter are ASCII.
    return data.decode(json.detect_encoding(data), errors="replace")


def properties_of(data: bytes, origin: str) -> dict[str, str]:
    text = _decode(data)
    if text.lstrip().startswith("<"):
        raise _unusable(origin, "it is an HTML or XML page")
    properties: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), start=1):
        if not line or line.startswith(("#", "!")):
            continue
        match = _PROPERTY.fullmatch(line)
        if match is None:
            raise _unusable(origin, f"line {number} is not key=value")
        value = match[2].replace("\\:", ":")
        if properties.setdefault(match[1], value) != value and match[1] in ("sequenceNumber", "timestamp"):
            raise _unusable(origin, f"it gives two values for {match[1]}")
    return properties


def _timestamp(text: str, origin: str) -> datetime:
    try:
        if _TIMESTAMP.fullmatch(text):
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise _unusable(origin, "its timestamp is not a whole date and time")


def _unusable(origin: str, why: str) -> BadInput:
    return BadInput(
        f"{origin} is not a usable state file: {why}.",
        "It needs whole lines such as sequenceNumber=123 and timestamp=2024-05-01T12:00:00Z.",
    )
