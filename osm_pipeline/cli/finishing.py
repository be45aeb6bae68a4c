"""What every writing command prints, and the refresh and publishing that follow it."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from osm_pipeline.cli.common import Command, progress_bars, with_actor, with_home
from osm_pipeline.cli.output import say
from osm_pipeline.home import Home
from osm_pipeline.progress import Progress

if TYPE_CHECKING:
    from osm_pipeline.derive.refresh import Refreshed
    from osm_pipeline.lineage.change_sets import ChangeSet
    from osm_pipeline.store.live import Store


@dataclass(frozen=True)
class Afterwards:
    refresh: bool
    publish: bool

    def run(self, store: "Store", progress: Progress) -> bool:
        """Returns whether every product is well."""
        if not (self.refresh or self.publish):
            return True
        from osm_pipeline.operations.finish import finish

        finished = finish(store, refresh=self.refresh, publish=self.publish, progress=progress)
        report_refreshes(store, finished.refreshed)
        return not finished.failures

    def run_or_exit(self, store: "Store", progress: Progress) -> None:
        if not self.run(store, progress):
            raise click.exceptions.Exit(1)


def with_afterwards(command: Command) -> Command:
    @click.option("--no-refresh", is_flag=True, help="Leave the products as they are.")
    @click.option("--no-publish", is_flag=True, help="Leave the readers' copy as it is.")
    @functools.wraps(command)
    def wrapper(no_refresh: bool, no_publish: bool, **options: Any) -> Any:
        return command(afterwards=Afterwards(not no_refresh, not no_publish), **options)

    return wrapper


def recorded_write(command: Command) -> Command:
    """The options of a command that writes a change set, as `home`, `author` and `afterwards`."""

    @with_actor
    @with_afterwards
    @with_home
    @functools.wraps(command)
    def wrapper(actor: str | None, note: str | None, **options: Any) -> Any:
        from osm_pipeline.lineage.change_sets import Author

        return command(author=Author(actor, note), **options)

    return wrapper


@contextmanager
def opened(home: Home) -> Iterator[tuple["Store", Progress]]:
    """The live store, brought up to this release, and the progress bars."""
    from osm_pipeline.ingest.reclassify import reclassify_if_due
    from osm_pipeline.store.live import open_store

    with progress_bars() as progress, open_store(home) as store:
        if change_set := reclassify_if_due(store, progress):
            say(f"{change_set.note}.\n{describe(change_set)}", err=True)
        yield store, progress


def describe(change_set: "ChangeSet") -> str:
    from osm_pipeline.lineage.change_sets import describe_ignored

    features = ", ".join(f"{count:,} {action}" for action, count in change_set.by_action.items() if count)
    place = "" if change_set.sequence is None else f", sequence {change_set.sequence}"
    outcome = features or "no feature changed"
    if ignored := describe_ignored(vars(change_set)):
        outcome += f"; ignored {ignored}"
    return f"Change set {change_set.change_set_id} ({change_set.reason}{place}): {outcome}"


def report_refreshes(store: "Store", refreshed: "list[Refreshed]") -> None:
    for (warning,) in (
        store.rows("SELECT warning FROM derivation_edge WHERE warning NOT NULL") if refreshed else ()
    ):
        say(f"Warning: {warning}", err=True)
    for each in refreshed:
        if each.error:
            say(f"Error: the product {each.product} failed, and will be tried again: {each.error}", err=True)
        elif each.scope != "skip":
            say(
                f"  {each.product}: {each.scope}, {each.size:,} {each.unit} "
                f"in {each.seconds:.1f} s ({each.why})"
            )
        if each.warning:
            say(f"Warning: {each.product}: {each.warning}", err=True)
