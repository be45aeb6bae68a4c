"""Trying again, with backoff, after failures that may pass."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from osm_pipeline.errors import FeedUnreachable, PipelineError
from osm_pipeline.sources.options import FeedOptions

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_WAIT_SECONDS = 60
# For failures that seldom pass within a minute, and more often mean a mistyped address.
FEW_RETRIES = 2
TRY_LATER = "Try again later. If it goes on, check the address, the network and any proxy."


@dataclass(eq=False)
class Setback(Exception):
    """One failed attempt, and the error to report if no later attempt does better."""

    error: PipelineError
    max_retries: int | None = None
    retry_after_seconds: float = 0
    made_progress: bool = False


def unreachable(cause: str, remedy: str = TRY_LATER, max_retries: int | None = None) -> Setback:
    return Setback(FeedUnreachable(cause, remedy), max_retries)


def with_retries(attempt: Callable[[], T], options: FeedOptions) -> T:
    """Call `attempt` until it raises no Setback, or raise the last one's error."""
    retries = 0
    while True:
        try:
            return attempt()
        except Setback as caught:
            setback = caught
        # Raised outside the handler, so the HTTP library's errors, which quote URLs, are not chained.
        if setback.made_progress:
            retries = 0
        limit = options.retries if setback.max_retries is None else min(options.retries, setback.max_retries)
        if setback.retry_after_seconds > MAX_WAIT_SECONDS or retries >= limit:
            raise setback.error
        backoff = min(options.backoff_seconds * 2 ** min(retries, 30), MAX_WAIT_SECONDS)
        wait = max(backoff, setback.retry_after_seconds)
        log.info("%s Trying again in %g s.", setback.error.cause, wait)
        time.sleep(wait)
        retries += 1
