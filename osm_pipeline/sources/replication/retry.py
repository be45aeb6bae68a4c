"""Trying again, with backoff, after failures that may pass."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast

import tenacity

from osm_pipeline.errors import FeedUnreachable, PipelineError
from osm_pipeline.sources.replication.options import FeedOptions

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_WAIT_SECONDS = 60
# For failures that seldom pass within a minute, and more often mean a mistyped address.
FEW_RETRIES = 2
TRY_LATER = "Try again later. If it goes on, check the address, the network and any proxy."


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
