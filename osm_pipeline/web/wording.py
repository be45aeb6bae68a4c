"""How the templates write numbers, times, keys and the store's own terms. Every result is plain text."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from osm_pipeline._util.plurals import counted
from osm_pipeline.model.keys import label

_REASONS = {
    "initial_load": "first load",
    "replication": "OSM update",
    "correction": "local correction",
    "survey": "local correction from a survey",
    "reclassification": "new rules for classes",
    "reload": "reload from an extract",
    "feed_switch": "move to another feed",
    "reuse_override": "OSM update with a reused id",
    "reconstruction": "repair",
    "retention": "pruning of old history",
    "history": "step through a history file",
    "quarantine_accepted": "held edits accepted",
    "quarantine_rejected": "held edits rejected",
    "redaction": "removal from history",
    "input": "change of an input",
    "dismissal": "findings dismissed",
}
_PROBLEMS = {
    "missing_nodes": "nodes missing",
    "missing_members": "members missing",
    "invalid_area": "broken outline",
    "empty_line": "no length",
    "too_deep": "nested too deep",
    "invalid_location": "no location",
    "unknown_parts": "parts beyond the region",
    "unknown_parents": "came from beyond the region",
    "unknown_area": "beyond the known areas",
}
# The other columns follow from these.
_COLUMNS = {"geom": "shape", "class_key": "class", "classes": "class", "area_key": "area", "tags": "tags"}
_TABLES = {
    "fact_feature": "the features",
    "dim_area": "the areas",
    "feature_problem": "the list of unbuildable features",
    "area_key": "area",
    "class_key": "class",
    "feature_key": "feature",
}
_WHY = [
    (r"(?:local|halo of 0 m): (.+) changed", r"\1 that it uses changed, so what lies there was redone"),
    (r"halo of (.+? m): (.+) changed", r"\2 changed, so what lies within \1 was redone"),
    (r"keyed by (.+), (\w+): (.+) changed", r"\3 changed, so the rows with the same \1 and \2 were redone"),
    (r"keyed by (.+?): (.+) changed", r"\2 changed, so the rows with the same \1 were redone"),
    (r"global: any change set may change (.+)", r"it reads \1, which any change set may change"),
    (r"global: (.+) changed", r"\1 changed, and any row may depend on that"),
    (r"the edge from (.+) has no rule", r"no rule says which rows depend on what in \1"),
    (r"a partial would cost more: (.+)", r"redoing all of it was quicker: \1"),
    (r"it has not been built yet", "it was built for the first time"),
]


def reason(name: str | None) -> str:
    return _REASONS.get(name or "", words(name))


def problem(name: str) -> str:
    return _PROBLEMS.get(name, words(name))


def finding_role(status: str) -> str:
    """Its colour, on the page and on the map."""
    return status if status in ("mended", "dismissed") else "fault"


def what_changed(columns: Iterable[str] | None) -> str:
    named = dict.fromkeys(word for column, word in _COLUMNS.items() if column in (columns or ()))
    return ", ".join(named) or ("version number only" if [*(columns or ())] == ["osm_version"] else "")


def why_refreshed(why: str) -> str:
    """The planner's reasons, as sentences. One that is plain already stays as it is."""
    sentences = []
    for part in filter(None, why.split("; ")):
        plain = next((found.expand(new) for old, new in _WHY if (found := re.fullmatch(old, part))), part)
        sentences.append(sentence(re.sub(r"\w+", lambda word: _TABLES.get(word[0], word[0]), plain)))
    return " ".join(sentences)


def sentence(text: str) -> str:
    starts_with_a_name = "_" in text.split()[0]
    return f"{text if starts_with_a_name else text[0].upper() + text[1:]}."


def words(name: str | None) -> str:
    return (name or "").replace("_", " ")


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}"


def moment(value: datetime | None) -> str:
    return "–" if value is None else f"{value.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def day(value: datetime | None) -> str:
    return "–" if value is None else f"{value.astimezone(UTC):%Y-%m-%d}"


def duration(seconds: float) -> str:
    for unit, size in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(value: datetime) -> str:
    seconds = (datetime.now(UTC) - value).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


_WORDING = reason, problem, finding_role, what_changed, why_refreshed, sentence
FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (number, counted, moment, day, duration, ago, label, words, *_WORDING)
}
