"""What a steward can do about a page. The map changes nothing, so it gives a command and a Dagster link."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from starlette.requests import Request

from osm_pipeline.config.home import Home

REVERTIBLE = ("replication", "reuse_override")  # the reasons of the change sets that apply a sequence


@dataclass(frozen=True)
class Command:
    title: str
    line: str  # for a POSIX shell
    dagster_url: str | None  # the job's launchpad, filled in


def revert(request: Request, **target: Any) -> list[Command]:
    """`target` has the options of `revert`."""
    words = ["revert"]
    for name, given in target.items():
        # With `=`, a name that starts with a hyphen is not taken for an option.
        values = given if isinstance(given, list) else [given]
        words += [f"--{name.replace('_', '-')}={shlex.quote(str(value))}" for value in values]
    return [
        _command(
            request, "See what would be put back", [*words, "--dry-run"], "revert", target | {"dry_run": True}
        ),
        _command(request, "Put it back", words, "revert", target),
    ]


def decide(request: Request, case_id: int) -> list[Command]:
    return [
        _command(request, title, [verb, str(case_id)], verb, {"cases": [case_id]})
        for verb, title in (
            ("reject", "Reject: keep it as it was"),
            ("accept", "Accept: let the edit through"),
        )
    ]


def withdraw(request: Request, correction: int) -> list[Command]:
    words = ["withdraw", str(correction)]
    return [_command(request, "Take the correction back", words, "withdraw", {"correction": correction})]


def resume(request: Request) -> list[Command]:
    return [_command(request, "Lift the earliest hold", ["resume"], "release", {})]


def _command(request: Request, title: str, words: list[str], op: str, config: dict[str, Any]) -> Command:
    """`words` are quoted already. The job is named after its one op."""
    site = request.app.state.site
    if not config.get("dry_run"):
        words, config = [*words, '--actor="$(whoami)"'], {**config, "actor": "", "note": ""}
    line = " ".join(["osm-pipeline", *words, f"--home={shlex.quote(str(site.home_path))}"])
    # A JSON value is YAML too, whatever its text holds.
    fields = "".join(
        f"      {name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in config.items()
    )
    fields = fields.replace('      actor: ""\n', '      actor: ""  # fill in your name\n')
    with suppress(FileNotFoundError):
        op = f"{Home(site.home_path).dagster_name_file.read_text()}_{op}"
    yaml = quote(f"ops:\n  {op}:\n    config:\n{fields}", safe="")
    url = f"{site.dagster_url}/guess/{op}_job/playground/setup?config={yaml}"
    return Command(title, line, url if site.dagster_url else None)
