"""Trying again after failures that may pass: with backoff, and no sooner than a server asks."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar, cast

import tenacity

from osm_pipeline._util.files import move_durably, scratch_file
from osm_pipeline.errors import FeedUnreachable, PipelineError

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_WAIT_SECONDS = 60
# For failures that seldom pass within a minute, and more often mean a mistyped address.
FEW_RETRIES = 2
TRY_LATER = "Try again later. If it goes on, check the address, the network and any proxy."
_CLOCK_SLACK_SECONDS = 60


@dataclass(frozen=True)
class FeedOptions:
    """`timeout_seconds` bounds one silence of the server; the backoff doubles with each retry."""

    timeout_seconds: float = 60
    retries: int = 5
    backoff_seconds: float = 1
    cookie_file: Path | None = None
    max_unpacked_bytes: int = 4 << 30
    neighbourhood: Path | None = None  # the folder of the home, and of those with which it shares diffs


@dataclass(eq=False)
class FailedAttempt(Exception):
    """One failed attempt, and the error to report if no later attempt does better."""

    error: PipelineError
    max_retries: int | None = None
    retry_after_seconds: float = 0
    made_progress: bool = False


def unreachable(cause: str, remedy: str = TRY_LATER, max_retries: int | None = None) -> FailedAttempt:
    return FailedAttempt(FeedUnreachable(cause, remedy), max_retries)


def with_retries(attempt: Callable[[], T], options: FeedOptions) -> T:
    """Call `attempt` until it raises no FailedAttempt, or raise the last one's error."""
    backoff = tenacity.wait_exponential(multiplier=options.backoff_seconds, max=MAX_WAIT_SECONDS)

    def should_stop(state: tenacity.RetryCallState) -> bool:
        failed = _failure(state)
        limit = options.retries if failed.max_retries is None else min(options.retries, failed.max_retries)
        return failed.retry_after_seconds > MAX_WAIT_SECONDS or state.attempt_number > limit

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(FailedAttempt),
        after=_count_again_after_progress,
        wait=lambda state: max(backoff(state), _failure(state).retry_after_seconds),
        stop=should_stop,
        before_sleep=lambda state: log.info(
            "%s Trying again in %g s.", _failure(state).error.cause, state.upcoming_sleep
        ),
        retry_error_callback=_give_up,
    )(attempt)


def _failure(state: tenacity.RetryCallState) -> FailedAttempt:
    return cast(FailedAttempt, state.outcome and state.outcome.exception())


def _count_again_after_progress(state: tenacity.RetryCallState) -> None:
    if _failure(state).made_progress:
        state.attempt_number = 1


def _give_up(state: tenacity.RetryCallState) -> None:
    raise _failure(state).error from None  # the HTTP library's errors quote URLs, which may hold secrets


@dataclass(frozen=True)
class RetryAfter:
    """Kept in a file, so that it binds every process that follows the feed."""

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
                "Wait until then, or run `osm-pipeline update` by hand to ask it anyway.",
            )
            raise FailedAttempt(error, retry_after_seconds=seconds)


def seconds_until(moment: float, noted_at: float = 0) -> float:
    """Zero also if the wait was noted by a clock that has since been set back, perhaps by years."""
    now = time.time()
    return 0 if noted_at > now + _CLOCK_SLACK_SECONDS else max(0, moment - now)


def _in(seconds: float) -> datetime:
    return datetime.fromtimestamp(time.time() + seconds, UTC)
