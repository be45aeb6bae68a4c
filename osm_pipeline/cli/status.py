"""The `status` command."""

import re
from dataclasses import asdict
from datetime import timedelta

import click

from osm_pipeline._util.plurals import counted
from osm_pipeline.cli.formatting import one_line, print_json, say
from osm_pipeline.cli.options import as_json, with_home
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.changesets.progress import ChangesetsStatus
from osm_pipeline.operations.status import InputStatus, ProductStatus, Status
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.region.mend_schedule import MendStatus

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _duration(context: click.Context, option: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) *([smhd]?)", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is no duration. Write it like 90s, 10m, 2h or 1d.")
    return timedelta(seconds=float(found[1]) * _UNITS[found[2] or "s"])


@click.command()
@click.option(
    "--check",
    is_flag=True,
    help=(
        "Exit 1 on lag, a hold, an open case, a lagging product, unknown features, "
        "damage or a failed reconciliation."
    ),
)
@click.option(
    "--max-lag",
    default="10m",
    show_default=True,
    callback=_duration,
    help="How far the feed's head may be ahead.",
)
@click.option("--max-age", callback=_duration, help="How old the newest data may be; catches a stalled feed.")
@as_json
@with_home
def status(home: Home, check: bool, max_lag: timedelta, max_age: timedelta | None, as_json: bool) -> None:
    """Show the sequence, the lag and each product's watermark.

    \b
    Example:
      osm-pipeline status --check --max-lag 10m
    """
    found = Pipeline(home.path).status()
    alerts = found.alerts(max_lag, max_age)
    if as_json:
        print_json({**asdict(found), "alerts": alerts})
    else:
        lines = _lines(found)
        width = max(map(len, lines))
        say("\n".join(f"{name:<{width}}  {one_line(text)}" for name, text in lines.items()))
    if check and alerts:
        say("\n".join(f"Alert: {alert}" for alert in alerts), err=True)
        raise click.exceptions.Exit(1)


def _lines(found: Status) -> dict[str, str]:
    of = f" (data of {one_line(found.source_time)} UTC)" if found.source_time else ""
    lines = {"sequence": f"{_number(found.sequence)}{of}", "feed": found.feed or "none"}
    if found.feed_error:
        lines["feed head"] = f"unknown: {found.feed_error}"
    elif found.head is not None:
        lines["feed head"] = str(found.head)
        lines["lag"] = f"{found.lag:,} sequences{_span(found.lag_seconds)}" if found.lag else "none"
    lines["change set"] = f"{found.change_set_id} (applied {one_line(found.applied_at)} UTC)"
    lines["features"] = f"{found.features:,}; {found.problems:,} elements cannot be built whole"
    if found.region:
        unknown = f"{counted(found.unknown_features, 'feature')} listed as unknown"
        lines["region"] = f"{found.region}, with a buffer of {found.buffer_km:g} km; {unknown}"
    if found.mend:
        lines["mended"] = _mended(found.mend)
    if found.changesets:
        lines["OSM changesets"] = _changesets(found.changesets)
    lines |= {name: _input(each) for name, each in found.inputs.items()}
    lines |= {name: _product(each) for name, each in found.products.items()}
    lines["published"] = (
        f"sequence {_number(found.published_sequence)}, change set {found.published_change_set_id}"
        if found.published_change_set_id
        else "not yet"
    )
    if found.discrepancies is not None:
        lines["reconciliation"] = f"{found.discrepancies:,} discrepancies"
    if found.open_cases:
        lines["quarantine"] = (
            f"{counted(found.open_cases, 'open case')}; `osm-pipeline quarantine` lists them"
        )
    notices = {"hold": found.hold, "damage": found.damage, "went back": found.rollback}
    alerts = [found.unfinished_removal, found.region_alert, found.outgoing_error]
    notices["warning"] = " ".join(filter(None, [*alerts, *found.warnings]))
    return lines | {name: text for name, text in notices.items() if text}


def _input(found: InputStatus) -> str:
    read = f"read in change set {found.change_set_id}" if found.change_set_id else "not read"
    return f"{read}; " + ("its file has changed since" if found.has_changed else found.error or "current")


def _product(found: ProductStatus) -> str:
    state = f"{found.behind} behind" if found.behind else "current"
    if found.error or found.changed_file:
        state = (
            f"failed: {' '.join(found.error.split())}"
            if found.error
            else f"behind, since {found.changed_file} has changed"
        )
    line = f"{state} (at change set {found.watermark})" if found.watermark else f"not built; {state}"
    return f"{line}. {found.audit_finding}" if found.audit_finding else line


def _mended(mend: MendStatus) -> str:
    last = f"{one_line(mend.mended_at)} UTC" if mend.mended_at else "not since the load"
    if not mend.due_at:
        return f"{last}; turned off by mend.every_days"
    return f"{last}; due {one_line(mend.due_at)} UTC under `up` or `update --follow`, from {mend.extract}"


def _changesets(found: ChangesetsStatus) -> str:
    parts = ["not read yet" if found.sequence is None else f"at file {found.sequence}"]
    if found.error:
        parts.append(f"lag unknown: {found.error}")
    elif found.lag is not None:
        parts.append(f"lag {counted(found.lag, 'file')}" if found.lag else "lag none")
    if found.missing:
        parts.append(f"{counted(found.missing, 'earlier file')} still missing")
    return "; ".join(parts)


def _number(sequence: int | None) -> str:
    return "unknown" if sequence is None else str(sequence)


def _span(seconds: float | None) -> str:
    return next(
        (f", {seconds / size:.1f} {unit}" for unit, size in _UNITS.items() if seconds and seconds >= size), ""
    )
