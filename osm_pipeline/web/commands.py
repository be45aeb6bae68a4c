"""What a steward can do about a page. The map changes nothing, so it gives a command and a Dagster link."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from starlette.requests import Request

from osm_pipeline.config.home import Home
from osm_pipeline.stewardship.fates import Fate
from osm_pipeline.store.database import Database
from osm_pipeline.web.rendering import dagster_url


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


def revert_the_rest(request: Request, fate: Fate, **target: Any) -> list[Command]:
    """No command if it would fail, or find nothing to do."""
    return revert(request, **target) if fate.can_be_reverted else []


def decide(request: Request, case_id: int) -> list[Command]:
    return [
        _command(request, title, [verb, str(case_id)], verb, {"cases": [case_id]})
        for verb, title in (
            ("reject", "Reject: keep it as it was"),
            ("accept", "Accept: let the edit through"),
        )
    ]


def withdraw_if_standing(request: Request, db: Database, correction: int) -> list[Command]:
    if not db.value("SELECT count(*) FROM correction WHERE standing AND change_set_id = ?", [correction]):
        return []
    words = ["withdraw", str(correction)]
    return [_command(request, "Take the correction back", words, "withdraw", {"correction": correction})]


def dismiss(request: Request, finding_id: int, *, undo: bool) -> list[Command]:
    words, config = ["dismiss", str(finding_id)], {"findings": [finding_id]}
    if undo:
        return [
            _command(
                request, "Take the dismissal back", [*words, "--undo"], "dismiss", {**config, "undo": True}
            )
        ]
    return [_command(request, "Dismiss: it is no fault", words, "dismiss", config)]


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
    root = dagster_url(request)
    return Command(title, line, f"{root}/guess/{op}_job/playground/setup?config={yaml}" if root else None)
