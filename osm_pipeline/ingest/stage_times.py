"""How long each stage has taken, summed over all the writers that a home has had."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Self

import msgspec

from osm_pipeline.config.home import Home
from osm_pipeline.store.tallies import read_tally, write_tally

STAGES = ("fetch", "parse", "apply", "publish")
BOUNDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, math.inf)
_SECONDS_BETWEEN_SAVES = 1


class Durations(msgspec.Struct):
    seconds: float = 0
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * len(BOUNDS))  # up to each bound

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        self.counts = [count + (seconds <= bound) for count, bound in zip(self.counts, BOUNDS, strict=False)]


class StageTimes(msgspec.Struct):
    stages: dict[str, Durations] = {}
    products: dict[str, Durations] = {}
    products_until: datetime | None = None  # the refreshes that were logged by then are counted


class Stopwatch:
    """For the holder of the writer's lock, who alone may save. Any of its threads may measure."""

    def __init__(self, home: Home) -> None:
        self._home, self._saved_at = home, time.monotonic()
        self._unsaved = deque[tuple[str, float]]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """A stage that fails does not count."""
        began = time.perf_counter()
        yield
        self._unsaved.append((stage, time.perf_counter() - began))

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self._save()

    def _save(self) -> None:
        if self._unsaved:
            times = read_tally(self._home, StageTimes)
            while self._unsaved:
                stage, seconds = self._unsaved.popleft()
                times.stages.setdefault(stage, Durations()).add(seconds)
            write_tally(self._home, times)
        self._saved_at = time.monotonic()
