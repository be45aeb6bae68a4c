"""Runs functions on one other thread, in the order in which they were given."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_PENDING = 32


class OrderedWork:
    """For the thread that made it."""

    def __init__(self) -> None:
        self._owner = threading.current_thread()
        self._worker = ThreadPoolExecutor(1)
        self._pending: deque[Future[Any]] = deque()

    def stop(self) -> None:
        """Drops the work that has not begun, and waits for the rest."""
        self._worker.shutdown(cancel_futures=True)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        self.wait(_MOST_PENDING)
        earlier = self._pending[-1] if self._pending else None

        def after_the_earlier() -> T:
            if earlier:
                earlier.result()  # its failure is the cause, and this work would only add another
            return work()

        self._pending.append(future := self._worker.submit(after_the_earlier))
        return future

    def wait(self, leaving: int = 0) -> None:
        """Raises the first failure, and again on each later call. The work itself never waits here."""
        while len(self._pending) > leaving and threading.current_thread() is self._owner:
            self._pending[0].result()
            self._pending.popleft()
