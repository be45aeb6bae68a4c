"""The command `findings`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from osm_pipeline._util.plurals import counted
from osm_pipeline.cli.formatting import one_line, print_json, say
from osm_pipeline.cli.options import as_json, with_home
from osm_pipeline.config.home import Home
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.store.state_file import read_state

if TYPE_CHECKING:
    from osm_pipeline.stewardship.findings import Edit, Finding

_SHOWN = 20


@click.command()
@click.option("--kind", multiple=True, help="Only this check, such as road_island. May be repeated.")
@click.option(
    "--status",
    type=click.Choice(["new", "open", "unknown", "mended", "dismissed", "at_edge", "merged"]),
    multiple=True,
    help="Only those that are so. The last two do not count as findings. May be repeated.",
)
@click.option("--area", multiple=True, help="Only in this area, by name or as relation/ID. May be repeated.")
@click.option("--since", metavar="DATE", help="Only those that a change brought on this day or later.")
@click.option("--until", metavar="DATE", help="Only those found on this day or earlier.")
@click.option(
    "--limit", type=click.IntRange(1), help=f"Only the newest so many.  [default: {_SHOWN}, or all as JSON]"
)
@as_json
@with_home
def findings(home: Home, as_json: bool, limit: int | None, **choice: Any) -> None:
    """List what the checks have found, and the edits behind it.

    \b
    Example:
      osm-pipeline findings --kind road_island --since 2024-01-01
      osm-pipeline findings --status new --status open --area Encamp
    """
    from osm_pipeline.stewardship.findings import NO_FINDINGS, checks_of

    found = Pipeline(home.path).findings(**choice, limit=limit or (None if as_json else _SHOWN))
    if state := read_state(home):
        for name in checks_of(home):
            if name in state.failures or state.watermarks.get(name) != state.position.change_set_id:
                how = "has failed" if name in state.failures else "is behind"
                say(
                    f"Warning: the check {name} {how}, so this list may be out of date. Run `refresh`.",
                    err=True,
                )
    if as_json:
        print_json([_as_data(each) for each in found])
        return
    for each in found:
        say("\n  ".join(map(one_line, _lines(home, each))))
    if not checks_of(home):
        say(f'No check is switched on. Set presets = ["quality"] in {home.settings_file}, and run `refresh`.')
        return
    statuses, at_edge = _counts(home, **choice)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    noun = "row" if statuses.keys() & NO_FINDINGS else "finding"
    say(f"{counted(statuses.total(), noun)}: {counts}." if found else "There are no such findings.")
    if len(found) < statuses.total():
        say(f"These were the newest {len(found):,}. --limit shows more.")
    if at_edge and "at_edge" not in statuses:
        say(f"Held back at the edge of the data: {counted(at_edge, 'row')}. --status at_edge lists them.")


def _counts(
    home: Home, kind: list[str], status: list[str], area: list[str], since: str | None, until: str | None
) -> tuple[Counter[str], int]:
    """Of the chosen rows by status, and of those that would be among them but for the edge."""
    from osm_pipeline.operations.arguments import valid_day
    from osm_pipeline.operations.reading import open_published
    from osm_pipeline.stewardship.finding_lists import FindingList
    from osm_pipeline.stewardship.findings import STATUSES, Choice

    wanted = status or STATUSES
    choice = Choice(kind, [*wanted, "at_edge"], area, valid_day(since), valid_day(until))
    with open_published(home) as db:
        counts = Counter(each for _, each in FindingList(*choice.condition(db)).counts(db).elements())
    return Counter({each: counts[each] for each in wanted if counts[each]}), counts["at_edge"]


def _as_data(finding: Finding) -> dict[str, Any]:
    data = {name: value for name, value in asdict(finding).items() if name != "wkb"}
    return data | {"revert": finding.causes[0].revert if finding.causes else None}


def _lines(home: Home, finding: Finding) -> Iterator[str]:
    where = f"--home {shlex.quote(str(home.path))}"
    title = " ".join(filter(None, [finding.kind, finding.feature, finding.name]))
    yield f"Finding {finding.finding_id}, {finding.status}: {title}"
    yield from filter(None, [finding.detail])
    if finding.lat is not None:
        yield f"at {finding.lat:.6f}, {finding.lon:.6f}" + (f" in {finding.area}" if finding.area else "")
    if finding.status == "at_edge":
        yield "It lies where the data may end, so it does not count as a finding."
        return
    if finding.status == "unknown":
        yield "It now reaches where the data may end, and may have been mended there."
    if finding.split_from:
        yield f"a further part of finding {finding.split_from}"
    if finding.found_from is None:
        yield "It was there when the check first ran."
    else:
        yield f"found {finding.found_at:%Y-%m-%d}, in {_span(finding.found_from, finding.found_in)}"
        yield from _edit("because", finding.causes)
    if finding.mended_from and finding.mended_in:
        yield f"mended {finding.mended_at:%Y-%m-%d}, in {_span(finding.mended_from, finding.mended_in)}"
        yield from _edit("when", finding.mended_by)
    elif finding.merged_into:
        yield f"Its fault goes on in finding {finding.merged_into}."
    elif finding.dismissed_by:
        yield ": ".join(filter(None, [f"dismissed by {finding.dismissed_by}", finding.dismissal_note]))
    elif finding.causes and (options := finding.causes[0].revert):
        words = (
            f"--{name.replace('_', '-')} {own[0] if isinstance(own, list) else own}"
            for name, own in options.items()
        )
        yield f"to undo that: osm-pipeline revert {' '.join(words)} --actor NAME {where}"
    elif finding.reason in ("correction", "survey") and finding.found_from == finding.found_in:
        yield f"to undo that: osm-pipeline withdraw {finding.found_in} --actor NAME {where}"


def _span(first: int, last: int) -> str:
    return f"change set {last}" if first == last else f"one of the change sets {first} to {last}"


def _edit(word: str, edits: list[Edit]) -> Iterator[str]:
    for edit in edits[:1]:
        author = [
            edit.mapper and f"by {edit.mapper}",
            edit.osm_changeset and f"in OSM changeset {edit.osm_changeset}",
        ]
        who = " ".join(map(str, filter(None, author)))
        others = {each.osm_changeset for each in edits} - {edit.osm_changeset}
        yield f"{'probably ' * bool(others)}{word} {edit.text}" + (f" ({who})" if who else "")
        yield from [f'comment: "{edit.comment}"'] if edit.comment else []
        if others:
            yield f"{counted(len(others), 'other upload')} may have had a part, which --json lists"
