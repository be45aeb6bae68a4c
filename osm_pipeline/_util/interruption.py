"""Makes Ctrl-C and SIGTERM stop a command promptly, even in the middle of a long query."""

import signal
import socket
import threading
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet


class Interruptible(Protocol):
    def interrupt(self) -> None: ...


open_databases: WeakSet[Interruptible] = WeakSet()
_signalled = threading.Event()


def stop_on_signals() -> None:
    """Python runs a handler only between its own steps, so another thread must cut a query short."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    listener, caller = socket.socketpair()
    caller.setblocking(False)
    signal.set_wakeup_fd(caller.detach())

    def watch() -> None:
        while number := listener.recv(1):
            if number[0] in (signal.SIGINT, signal.SIGTERM):
                _signalled.set()
                for database in list(open_databases):
                    with suppress(Exception):  # it may have been closed
                        database.interrupt()

    threading.Thread(target=watch, name="signals", daemon=True).start()


def stop_if_signalled() -> None:
    """For an endless loop. Python drops a KeyboardInterrupt that it raises inside a finalizer."""
    if _signalled.is_set():
        raise KeyboardInterrupt


def is_interruption(error: BaseException) -> bool:
    """DuckDB reports a signal during a query as an ordinary error."""
    return (
        isinstance(error, KeyboardInterrupt)
        or type(error).__name__ == "InterruptException"
        or (isinstance(error, RuntimeError) and str(error) == "Query interrupted")
    )
