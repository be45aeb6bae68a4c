from datetime import UTC, datetime

import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.replication.state import FeedState, parse_state
from osm_pipeline_tests.needs import shared

TEXT = "#Wed May 01 12:30:50 UTC 2024\nsequenceNumber=1234\ntimestamp=2024-05-01T12\\:30\\:45Z\n"
STATE = FeedState(1234, datetime(2024, 5, 1, 12, 30, 45, tzinfo=UTC))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    assert parse_state(f"# März\n{TEXT}".replace("\n", newline).encode(encoding), "here") == STATE


@pytest.mark.parametrize(
    "text",
    [
        "timestamp=2024-05-01T12:30:45Z\ntxnActiveList=\nsequenceNumber=1234",
        "! note\n\n  sequenceNumber = 001234 \n\ttimestamp : 2024-05-01T14:30:45+02:00",
    ],
)
def test_layouts(text):
    state = parse_state(text.encode(), "here")
    assert state == STATE
    assert state.timestamp.tzinfo is UTC


def test_the_timestamp_is_optional():
    assert parse_state(b"sequenceNumber=7\n", "here") == FeedState(7, None)


def test_no_cut_gives_a_wrong_value():
    for length in range(len(TEXT)):
        try:
            state = parse_state(TEXT[:length].encode(), "here")
        except BadInput:
            continue
        assert state in (STATE, FeedState(1234, None))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>\nsequenceNumber=1\n</html>",
        b"sequenceNumber=-1\n",
        b"sequenceNumber=" + b"9" * 5000 + b"\n",
        b"sequenceNumber=1\nsequenceNumber=2\n",
        b"sequenceNumber=1\ntimestamp=2024-13-01T00:00:00Z\n",
        b"\x1f\x8b\x08\x00\xff",
    ],
    ids=lambda data: repr(data[:40]),
)
def test_unusable_files_are_named(data):
    with pytest.raises(BadInput, match="some/state"):
        parse_state(data, "some/state.txt")


@pytest.mark.parametrize("name", ["osmosis.state.txt", "regional.state.txt"])
def test_real_files(name):
    data = shared(f"odd/{name}").read_bytes()
    state = parse_state(data, name)
    assert f"sequenceNumber={state.sequence}" in data.decode().split()
    assert f"timestamp={state.timestamp:%Y-%m-%dT%H}" in data.decode()
