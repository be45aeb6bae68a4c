"""Overlaps producing the next item with using the last one."""

import threading
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def read_ahead(
    items: Iterable[T],
    depth: int = 2,
    before_waiting: Callable[[], None] = lambda: None,
    weight: Callable[[T], int] = lambda item: 1,
) -> Generator[T, None, None]:
    """Yields `items`, made on another thread. A failure is raised in its turn, after the items before it.

    No item is begun while the weights of those that wait add up to `depth`.
    """
    ready: SimpleQueue[tuple[str, Any]] = SimpleQueue()
    room = threading.Semaphore(depth - 1)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put(("item", item))
                for _ in range(weight(item)):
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
            room.release(weight(message[1]))
            yield message[1]
            if ready.empty():
                before_waiting()
        if message[0] == "error":
            raise message[1]
    finally:
        unwanted.set()
        room.release(depth)
        producer.join(2)
