"""Reads a user's TOML file into a typed value, naming the file and the key in every error."""

import codecs
import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from osm_pipeline.errors import BadInput

T = TypeVar("T")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A TOML table in which a misspelt key is an error."""


_parsed = lru_cache(maxsize=8)(tomllib.loads)  # one command reads the mapping several times


def read_toml(path: Path, shape: type[T]) -> T:
    text = read_text(path)
    try:
        return converted(_parsed(text), shape, path)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.", _syntax_remedy(text, str(error))) from None


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub("\r\n?", "\n", data.decode("utf-16" if utf16 else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}: line {line} is not UTF-8.", "Save the file as UTF-8.") from None


def converted(data: object, shape: type[T], origin: Path | str) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise _explain(origin, _with_names(str(error), data, shape), shape) from None


def invalid(path: Path | str, key: str, fault: str, remedy: str) -> BadInput:
    return BadInput(f"{path}: {key}: {fault}.", remedy)


def _syntax_remedy(text: str, message: str) -> str:
    """Text pasted from a web page brings look-alikes of spaces and quotes."""
    place = re.search(r"line (\d+), column (\d+)", message)
    lines = text.split("\n")
    culprit = lines[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if culprit.isascii():
        return "Correct that line."
    return f"Replace the {unicodedata.name(culprit, 'character').lower()} there with a plain space or quote."


def _with_names(message: str, data: Any, shape: type) -> str:
    """msgspec writes [...] for the name of a section. So each is tried by itself."""

    def singly(value: Any, steps: list[str]) -> Iterator[tuple[list[str], Any]]:
        if not steps or not isinstance(value, dict):
            yield [], value
            return
        for name in value if steps[0] == "..." else steps[:1]:
            for names, inner in singly(value.get(name), steps[1:]):
                yield ([name, *names], {name: inner}) if steps[0] == "..." else (names, value | {name: inner})

    steps = re.findall(r"(?<=\[)\.\.\.|\w+", message.partition("`$")[2].rpartition("[...]")[0] + "[...]")
    for names, part in singly(data, steps) if "[...]" in message else ():
        try:
            msgspec.convert(part, shape)
        except msgspec.ValidationError as error:
            if str(error) == message:
                return reduce(lambda text, name: text.replace("[...]", f".{name}", 1), names, message)
    return message


def _explain(path: Path | str, message: str, shape: type) -> BadInput:
    fault, _, where = message.partition(" - at ")
    key = where.replace("`", "").removeprefix("$").removeprefix(".")
    remedy = "Correct the value; `osm-pipeline init` writes a commented example."
    if unknown := re.search(r"unknown field `(.*)`|Invalid enum value '(.*)'", fault):
        word = unknown[1] or unknown[2] or ""
        if unknown[1]:
            key, fault = f"{key}.{word}".removeprefix("."), "no such setting"
        if near := difflib.get_close_matches(
            word.lower(), sorted(_words(msgspec.json.schema(shape)) - {word}), 1
        ):
            remedy = f"Did you mean `{near[0]}`?"
    return invalid(path, key or "top level", fault, remedy)


def _words(schema: Any) -> set[str]:
    """Every key and fixed value that a JSON schema allows."""
    if isinstance(schema, list):
        return set().union(*map(_words, schema))
    if not isinstance(schema, dict):
        return set()
    return {*schema.get("properties", ()), *map(str, schema.get("enum", ())), *_words(list(schema.values()))}
