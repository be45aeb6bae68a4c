"""Turns advice for the command line into advice for Dagster's UI, with the names that a region has there."""

import re
import shlex
from pathlib import Path

_JOBS = {
    "update": "replication_job",
    "impact": "preview_job",
    "resume": "release_job",
    "reconcile": "reconciliation_job",
    **{each: f"{each}_job" for each in ("load", "refresh", "hold", "revert", "edit", "withdraw")},
    **{each: f"{each}_job" for each in ("quarantine", "accept", "reject", "findings", "dismiss")},
}
_KEYS = (
    "actor|note|sequence|osm-changeset|mapper|feature|class|all|set|unset|delete|allow-reuse|held-by|"
    "against|repair|deep|full|feed|region|buffer-km|history-from|every"
)
_ADVICE = re.compile(rf"`(?:osm-pipeline ([a-z-]+))?([^`]*)`|(?<![\w-])--({_KEYS})(?![\w-])")
_NAMES = re.compile(rf"\b(?:{'|'.join(_JOBS.values())}|repair_job|product_sensor)\b")


def in_dagsters_words(text: str, prefix: str, home: Path) -> str:
    """A command that no job stands for stays a command, and is told where the home is."""

    def reworded(found: re.Match[str]) -> str:
        command, rest, flag = found.groups()
        if flag:
            return f"`{_key(flag)}`"
        if not command or "--home" in rest:
            return found[0]
        if command not in _JOBS or "--until" in rest or text.startswith(" by hand", found.end()):
            return f"`osm-pipeline {command}{rest} --home {shlex.quote(str(home))}`"
        keys = [] if command == "impact" else [f"`{_key(each)}`" for each in re.findall(r"--([\w-]+)", rest)]
        return _JOBS[command] + (f" with {' and '.join(keys)}" if keys else "")

    return _NAMES.sub(lambda found: prefix + found[0], _ADVICE.sub(reworded, text))


def _key(flag: str) -> str:
    return "classes" if flag == "class" else flag.replace("-", "_")
