"""What a guard has found, and what is to be done about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from osm_pipeline.config.guards import Action
from osm_pipeline.model.keys import examples

T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    guard: str  # its name, for a case
    action: Action
    what: str
    features: Sequence[int]

    def __str__(self) -> str:
        return f"{self.what} ({examples(self.features)})"


class NewSuspects(Exception):
    """Rolls a diff back, so that it can be applied again with these features in quarantine."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings


def until_no_new_suspects(attempt: Callable[[Sequence[Finding]], T], suspects: Sequence[Finding] = ()) -> T:
    """Holding one edit back can make another suspect. Each round adds a feature, so the rounds end."""
    while True:
        try:
            return attempt(suspects)
        except NewSuspects as more:
            suspects = more.findings
