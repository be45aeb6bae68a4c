"""How long work reports on itself, without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a step's name, the work done and the total, if known."""


def silent(step: str, done: int, total: int | None) -> None:
    """Reports nothing."""
