"""Quoting, so that names and text stay what they are in SQL."""

from pathlib import Path


def quoted(name: str) -> str:
    """`name` as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str | Path) -> str:
    """`text` as a SQL string, for the places that take no parameter."""
    return "'" + str(text).replace("'", "''") + "'"
