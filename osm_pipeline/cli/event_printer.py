"""Prints what a `Pipeline` reports while it works, with progress bars on a terminal."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from osm_pipeline.cli.formatting import one_line, print_json, say, size_of_work
from osm_pipeline.config.home import Home
from osm_pipeline.errors import TryLater
from osm_pipeline.operations.results import (
    Finished,
    Notice,
    ReconcileResult,
    Restored,
    UpdateResult,
    Upgraded,
)
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.stewardship.holds import active_holds

if TYPE_CHECKING:
    from rich.progress import Progress

    from osm_pipeline.lineage.change_sets import ChangeSet


class Printer(ExitStack):
    """With `as_json`, nothing but the command's JSON goes to standard output."""

    def __init__(self, home: Home, *, as_json: bool = False) -> None:
        super().__init__()
        self.pipeline = Pipeline(home.path, on_event=self._print, progress=self._draw)
        self.product_failed = False  # in the latest refresh
        self._home, self._as_json = home, as_json
        self._has_updated, self._last_notice = False, ""
        self._errors: dict[str, str | None] = {}  # of the latest refresh
        self._warnings: list[str] = []  # likewise
        self._bars: Progress | None = None

    def _print(self, event: object) -> None:
        self.close()  # the bars belong to the work that has just ended
        self._bars = None
        match event:
            case UpdateResult():
                self._print_update(event)
            case Finished():
                self._print_refreshes(event)
            case TryLater():
                say(f"Waiting: {event}", err=True)
            case Notice(text) if text != self._last_notice:  # while following, it would come with each poll
                self._last_notice = text
                say(f"Warning: {text}", err=True)
            case _:
                self._print_write(event)

    def _print_write(self, event: object) -> None:
        """Apart from the rest, so that an update with nothing to do is spared these imports."""
        from osm_pipeline.cli.reconcile_text import print_report, report_data
        from osm_pipeline.lineage.change_sets import ChangeSet
        from osm_pipeline.store.rollback_detection import way_back_to

        match event:
            case ChangeSet(reason="retention"):
                say(f"{event.note}.")
            case ChangeSet():
                say(describe(event), err=self._as_json)
                for finding in event.guard_findings or ():
                    say(f"Warning: {finding}.", err=True)
                if event.reason in ("initial_load", "reload") and event.problems_total:
                    say(f"  {event.problems_total:,} elements cannot be built whole; see feature_problem.")
            case Upgraded(change_set):
                say(f"{change_set.note}.\n{describe(change_set)}", err=True)
            case Restored(sequence, change_set_id, replaced):
                say(f"Restored sequence {sequence} (change set {change_set_id}).")
                if replaced:
                    say(f"What it replaced is in {replaced}.")
                    if (store := replaced / self._home.store_file.name).exists():
                        say(way_back_to(store))
                for hold in active_holds(self._home):
                    say(hold.describe())
            case ReconcileResult() if self._as_json:
                print_json(report_data(event))
            case ReconcileResult():
                print_report(event)

    def _print_update(self, result: UpdateResult) -> None:
        """While following, a poll that finds nothing prints nothing."""
        is_first, self._has_updated = not self._has_updated, True
        sequence, head = result.sequence or 0, result.head
        if is_first and head < sequence:
            say(f"Warning: the feed's head is {head}, behind the store's {sequence}.", err=True)
        elif is_first or result.change_sets:
            rest = f"; the feed is at {head}" if head > sequence else ", up to date"
            say(f"At sequence {sequence}{rest}.")

    def _print_refreshes(self, finished: Finished) -> None:
        self.product_failed = bool(finished.failures)
        standing, self._warnings = self._warnings, finished.warnings
        for warning in finished.warnings:
            if warning not in standing:  # while following, each poll has it
                say(f"Warning: {warning}", err=True)
        told, self._errors = self._errors, {each.product: each.error for each in finished.failures}
        for each in finished.refreshed:
            if each.error and each.error != told.get(each.product):  # while following, each poll has it
                say(
                    f"Error: the product {each.product} failed, and will be tried again: {each.error}",
                    err=True,
                )
            elif not each.error and each.scope != "skip" and not self._as_json:
                work = f"{each.scope}, {size_of_work(each.size, each.unit)} in {each.seconds:.1f} s"
                say(f"  {each.product}: {work} ({each.why})")
            if each.warning:
                say(f"Warning: {each.product}: {each.warning}", err=True)

    def _draw(self, step: str, done: int, total: int | None) -> None:
        if not sys.stderr.isatty():
            return
        self._bars = self._bars or self.enter_context(_new_bars())
        tasks = [task.id for task in self._bars.tasks if task.description == step]
        self._bars.update(
            tasks[0] if tasks else self._bars.add_task(step, total=total), completed=done, total=total
        )


def describe(change_set: ChangeSet) -> str:
    from osm_pipeline.lineage.change_sets import describe_ignored

    features = ", ".join(f"{count:,} {action}" for action, count in change_set.by_action.items() if count)
    place = "" if change_set.sequence is None else f", sequence {change_set.sequence}"
    outcome = features or (change_set.reason == "input" and one_line(change_set.note)) or "no feature changed"
    if ignored := describe_ignored(vars(change_set)):
        outcome += f"; ignored {ignored}"
    return f"Change set {change_set.change_set_id} ({change_set.reason}{place}): {outcome}"


def _new_bars() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
