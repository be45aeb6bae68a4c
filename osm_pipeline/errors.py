"""Failures that a user can act on. Each names a cause and a remedy, and has an exit code."""

from typing import ClassVar


class PipelineError(Exception):
    """Base of every expected failure. The store is left at its last committed change set."""

    exit_code: ClassVar[int] = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class UsageError(PipelineError):
    """The request makes no sense as given."""

    exit_code = 2


class BadInput(PipelineError):
    """A file, setting or store cannot be used as it is."""

    exit_code = 3


class DamagedInput(BadInput):
    """A file is cut off or garbled, so another copy of it may do."""


class OutOfStep(PipelineError):
    """The store and the feed do not fit together, and waiting will not help."""

    exit_code = 4


class SequenceGap(OutOfStep):
    """A sequence was offered before the ones that precede it."""


class WrongFeed(OutOfStep):
    """The feed belongs to another extract or another numbering."""


class DiffsExpired(OutOfStep):
    """The feed no longer keeps the next diff."""


class TryLater(PipelineError):
    """A passing condition: the same request may succeed later."""

    exit_code = 5


class FeedUnreachable(TryLater):
    """The server or folder gave no usable answer."""


class StoreBusy(TryLater):
    """Another process holds the live store."""


class DiskFull(TryLater):
    """A write ran out of space."""


class OnHold(TryLater):
    """A steward or a guard has stopped updates."""
