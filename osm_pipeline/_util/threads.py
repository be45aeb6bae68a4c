"""Work on one other thread, in order: reading ahead, and writing behind."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_PENDING = 32


def read_ahead(items: Iterable[T], depth: int = 2) -> Generator[T, None, None]:
    """Yields `items`, made on another thread. A failure is raised in its turn, after the items before it.

    No item is begun while `depth` of them wait.
    """
    ready: SimpleQueue[tuple[str, Any]] = SimpleQueue()
    room = threading.Semaphore(depth - 1)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put(("item", item))
                room.acquire()
                if unwanted.is_set():
                    break
            ready.put(("end", None))
        except BaseException as error:
            ready.put(("error", error))
        finally:
            if isinstance(items, Generator):
                items.close()

    # A daemon, so that a download that hangs cannot keep the process alive.
    producer = threading.Thread(target=produce, name="read-ahead", daemon=True)
    producer.start()
    try:
        while (message := ready.get())[0] == "item":
            room.release()
            yield message[1]
        if message[0] == "error":
            raise message[1]
    finally:
        unwanted.set()
        room.release(depth)
        producer.join(2)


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
