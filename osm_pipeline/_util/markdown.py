"""Markdown in which other people's words stay text."""

import re
from collections.abc import Iterable, Sequence

# ASCII punctuation, except an underscore inside a word, which Markdown leaves alone.
_ACTIVE = re.compile(r"[!-/:-@\[-^`{-~]|(?<![^\W_])_|_(?![^\W_])")
_LINKS_ITSELF = re.compile(r"(?<=www)(?=\.)|(?=://)|(?=@)", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def escape(value: object, longest: int = 300) -> str:
    """One line, safe in a table's cell."""
    line = " ".join(str("" if value is None else value).split())
    if len(line) > longest:
        line = line[: longest - 1] + "…"
    # Bare addresses become links even when escaped, unless something invisible breaks them.
    return _ACTIVE.sub(lambda found: f"&#{ord(found[0])};", _LINKS_ITSELF.sub(_WORD_JOINER, line))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells must be Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
