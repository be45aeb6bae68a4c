"""A server's Retry-After, kept in a file so that it binds every process that follows the feed."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from osm_pipeline._util.files import move_durably, scratch_file
from osm_pipeline.errors import FeedUnreachable
from osm_pipeline.sources.replication.retry import FailedAttempt

_CLOCK_SLACK_SECONDS = 60


@dataclass(frozen=True)
class RetryAfter:
    file: Path

    def seconds_left(self) -> float:
        try:
            until, *noted = (
                datetime.fromisoformat(each).timestamp() for each in self.file.read_text().split()
            )
        except (OSError, ValueError):
            return 0
        return seconds_until(until, *noted[:1])

    def note(self, seconds: float) -> None:
        if seconds <= self.seconds_left():
            return
        with suppress(OSError):  # `status` may run in a home that it can only read.
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with scratch_file(self.file.parent) as scratch:
                scratch.write_text(f"{_in(seconds).isoformat()} {_in(0).isoformat()}")
                scratch.chmod(0o644)  # A monitor and the service may be different users.
                move_durably(scratch, self.file)

    def forget(self) -> None:
        with suppress(OSError):
            self.file.unlink()

    def refuse_if_early(self, feed: str) -> None:
        if seconds := self.seconds_left():
            error = FeedUnreachable(
                f"{feed} has asked for no requests until {_in(seconds):%Y-%m-%d %H:%M:%S} UTC.",
                "Wait until then, or run `osm-pipeline update` to ask it anyway.",
            )
            raise FailedAttempt(error, retry_after_seconds=seconds)


def seconds_until(moment: float, noted_at: float = 0) -> float:
    """Zero also if the wait was noted by a clock that has since been set back, perhaps by years."""
    now = time.time()
    return 0 if noted_at > now + _CLOCK_SLACK_SECONDS else max(0, moment - now)


def _in(seconds: float) -> datetime:
    return datetime.fromtimestamp(time.time() + seconds, UTC)
