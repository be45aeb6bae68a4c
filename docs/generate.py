"""Writes the reference pages that come from the code. `make docs` runs it."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_type_hints

import click
import msgspec
from msgspec import inspect as types

from osm_pipeline.cli import SECTIONS, cli
from osm_pipeline.config.settings import Settings

_NOTE = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"
_COMMANDS = """
This page lists every command of `osm-pipeline`. `osm-pipeline COMMAND --help` prints the same text.

| exit code | meaning |
| --- | --- |
| 0 | The command did its work. |
| 1 | It found discrepancies, or a check or a product failed. |
| 2 | The command line was wrong. |
| 3 | An input was bad, such as a file or a setting. |
| 4 | The feed has a gap, is the wrong one, or no longer has the diffs. Waiting will not help. |
| 5 | Try again later. A server is unreachable, the store is locked or on hold, or the disk is full. |
"""
_SETTINGS = """
The settings are in `osm_pipeline.toml` in the home. You need none to start, and `osm-pipeline init` writes a
commented file. A relative path starts at the home. A misspelt key or a wrong value is an error that names
the file and the key.
"""
_SHARED = ("home", "actor", "note", "no_refresh", "no_publish", "json", "as_json", "csv", "as_csv")


def pages() -> dict[Path, str]:
    titled = {"commands": ("Commands", _commands()), "settings": ("Settings", _settings())}
    return {
        Path(__file__).with_name(f"{name}.md"): "\n\n".join([f"# {title}", _NOTE, *parts]) + "\n"
        for name, (title, parts) in titled.items()
    }


def _commands() -> Iterator[str]:
    root = click.Context(cli, info_name="osm-pipeline")
    commands = {name: cli.get_command(root, name) for name in cli.list_commands(root)}
    # An option counts as shared where it has the same help as in `update` or `changes`.
    shared = [
        _option(each, root)
        for name, wanted in (("update", _SHARED), ("changes", _SHARED[5:]))
        for each in commands[name].params
        if each.name in wanted
    ]
    yield _COMMANDS.strip()
    yield "Many commands have these options."
    yield _table(("option", "meaning"), shared)
    for section, names in SECTIONS.items():
        yield f"## {section}"
        for name in names:
            yield from _command(name, click.Context(commands[name], root, name), shared)


def _command(name: str, context: click.Context, shared: list[tuple[str, str]]) -> Iterator[str]:
    command = context.command
    yield f"### {name}"
    yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        yield f"```text\n{paragraph[2:]}\n```" if paragraph.startswith("\b") else paragraph
    options = [_option(each, context) for each in command.params if isinstance(each, click.Option)]
    if own := [each for each in options if each not in shared]:
        yield _table(("option", "meaning"), own)
    if flags := [each[0].split()[0].rstrip("`") + "`" for each in options if each in shared]:
        yield f"It {'also ' if own else ''}takes {', '.join(flags)}."


def _option(option: click.Parameter, context: click.Context) -> tuple[str, str]:
    flags, meaning = option.get_help_record(context)
    meaning = re.sub(r"\s*\[[\d<>=]*x[\d<>=]+\]|[\d<>=]*x[\d<>=]+; ", "", meaning)  # the range of a number
    return f"`{flags.replace('INTEGER RANGE', 'N')}`", re.sub(r"\s+", " ", meaning)


def _settings(shape: type = Settings, heading: str = "General", path: str = "") -> Iterator[str]:
    hints, rows, sections = get_type_hints(shape, include_extras=True), [], []
    for field in types.type_info(shape).fields:
        name, kind = f"{path}{field.name}", field.type
        if isinstance(kind, types.StructType):
            sections.append((kind.cls, f"[{name}]", f"{name}."))
        elif isinstance(inner := getattr(kind, "value_type", None), types.StructType):
            sections.append((inner.cls, f"[{name}.NAME]", f"{name}.NAME."))
        elif isinstance(inner := getattr(kind, "item_type", None), types.StructType):
            sections.append((inner.cls, f"[[{name}]]", f"{name}."))
        else:
            meaning = hints[field.name].__metadata__[-1]
            rows.append((f"`{field.name}`", _default(field), f"{meaning}{_allowed(kind)}"))
    yield _SETTINGS.strip() if not path else f"## {heading}"
    yield inspect.cleandoc(shape.__doc__)
    yield _table(("key", "default", "meaning"), rows)
    for section in sorted(sections, key=lambda each: each[2]):
        yield from _settings(*section)


def _default(field: types.Field) -> str:
    if field.required:
        return "required"
    return "" if field.default in (None, (), "", msgspec.NODEFAULT) else f"`{_toml(field.default)}`"


def _allowed(kind: Any) -> str:
    """The fixed values that a setting takes, or else the limits that are worth knowing."""
    kind = kind.types[0] if isinstance(kind, types.UnionType) else kind
    if isinstance(kind, types.LiteralType):
        *others, last = (f"`{_toml(value)}`" for value in kind.values)
        return f" It takes {', '.join(others)} or {last}."
    least, most = getattr(kind, "ge", None) or 0, getattr(kind, "le", None) or 10**6
    limits = [f"at least {least:g}"] * (least > 0) + [f"at most {most:g}"] * (most < 10**6)
    return f" It is {' and '.join(limits)}." if limits else ""


def _toml(value: Any) -> str:
    return f"'{value}'" if isinstance(value, str) and '"' in value else json.dumps(value)


def _table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
