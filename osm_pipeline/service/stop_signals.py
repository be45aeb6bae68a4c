"""Notes Ctrl-C and its like, so that the service can choose the moment at which it stops."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """The signals that have arrived so far. They interrupt nothing."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda got, _: received.append(got)) for number in _STOP_SIGNALS
    }
    listener = signal.set_wakeup_fd(-1)  # the command line's own, which would cut queries short
    try:
        yield received
    finally:
        signal.set_wakeup_fd(listener)
        for number, handler in handlers.items():
            signal.signal(number, handler)
