"""Commands that read the published copy."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import click

from osm_pipeline.cli.formatting import one_line, print_csv, print_json, print_table, say
from osm_pipeline.cli.options import Command, as_json, with_home
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.lineage.listings import CORRECTIONS, GROUPINGS, changes_query
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.operations.reading import open_published
from osm_pipeline.spatial.on_demand import add_functions_for, load_extensions
from osm_pipeline.store.database import Database
from osm_pipeline.store.state_file import read_state
from osm_pipeline.store.user_queries import (
    distinct_names,
    protect_own_files,
    query_errors,
    run_query,
    run_up_to_last,
)

_CHANGE_SET_COLUMNS = """
    change_set_id AS id, sequence, reason, actor, applied_at, features_created AS created,
    features_modified AS modified, features_deleted AS deleted, features_restored AS restored, note
"""


def _formats(command: Command) -> Command:
    @as_json
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
    @functools.wraps(command)
    def wrapper(**options: Any) -> Any:
        if options["as_json"] and options["as_csv"]:
            raise click.UsageError("--json and --csv each set the format. Choose one.")
        return command(**options)

    return wrapper


@contextmanager
def _published(home: Home) -> Iterator[Database]:
    """Says on stderr which sequence it shows, and warns if the store is further on."""
    with open_published(home) as db:
        sequence, change_set_id = db.rows("SELECT sequence, change_set_id FROM replication_state")[0]
        shown = (
            f"change set {change_set_id}"
            if sequence is None
            else f"sequence {sequence} (change set {change_set_id})"
        )
        state = read_state(home)
        if state and state.position.change_set_id > change_set_id:
            now = state.position
            say(
                f"Warning: the published copy lags. It shows {shown}; the store is at sequence "
                f"{now.sequence} (change set {now.change_set_id}). `osm-pipeline refresh` publishes it.",
                err=True,
            )
        else:
            say(f"Showing {shown}.", err=True)
        yield db


def _print_query(
    db: Database, query: str, parameters: dict[str, Any] | None, as_json: bool, as_csv: bool
) -> None:
    with query_errors():
        names, rows = run_query(db, query, parameters)
        if as_json:
            keys = distinct_names(names)
            print_json([dict(zip(keys, row, strict=True)) for row in rows])
        elif as_csv:
            print_csv(distinct_names(names), rows)
        elif names:
            print_table(names, list(rows))


@click.command()
@click.argument("query")
@_formats
@with_home
def sql(home: Home, query: str, as_json: bool, as_csv: bool) -> None:
    """Run a read-only query on the published copy.

    Geometry is printed as WKT. With - as QUERY, it is read from standard input.

    \b
    Example:
      osm-pipeline sql "SELECT class_key, count(*) FROM fact_feature GROUP BY 1 ORDER BY 2 DESC"
    """
    with _published(home) as db, query_errors():
        query = sys.stdin.read() if query == "-" else query
        load_extensions(db, home)
        protect_own_files(db)
        add_functions_for(db, query)
        last = run_up_to_last(home, db, query)
        _print_query(db, last, None, as_json, as_csv)


@click.command()
@click.argument("element")
@as_json
@with_home
def history(home: Home, element: str, as_json: bool) -> None:
    """Tell how and why a feature, or a relation such as a turn restriction, changed.

    ELEMENT is way/123, w123 or an openstreetmap.org URL.

    \b
    Example:
      osm-pipeline history way/123
    """
    from osm_pipeline.cli.history_text import other_edits, story
    from osm_pipeline.lineage.history import edits_without_a_row
    from osm_pipeline.lineage.relation_history import history_of_element

    key = parse_reference(element)
    with _published(home) as db:
        versions = history_of_element(db, key)
        is_told = bool(versions) and not any(each.class_key for each in versions)
        edits = [] if is_told else edits_without_a_row(db, key)
        problem = db.value("SELECT detail FROM feature_problem WHERE feature_key = ?", [key])
    if not versions and not edits:
        raise BadInput(
            f"{label(key)} has never been a feature in this store" + (f": {problem}." if problem else "."),
            "Check the type and id. An element is a feature only if its tags match a class of the mapping.",
        )
    if as_json:
        print_json(
            [{name: value for name, value in asdict(each).items() if name != "wkb"} for each in versions]
        )
    else:
        say(
            "\n".join(story(versions))
            if versions
            else f"{label(key)} has never been a feature in this store."
        )
        if edits:
            say("\n".join(other_edits(edits)))
        if problem:
            say(f"\nIt cannot be built whole now: {one_line(problem)}.")


@click.command()
@click.option("--by", type=click.Choice(GROUPINGS), help="Sum instead of listing.")
@click.option("--mapper", multiple=True, help="Only what this OSM mapper had a hand in.")
@click.option("--osm-changeset", type=int, multiple=True, help="Only what this OSM changeset had a hand in.")
@click.option("--reason", multiple=True, help="Only change sets with this reason.")
@click.option("--actor", multiple=True, help="Only change sets by this actor.")
@click.option("--limit", type=click.IntRange(1), help="Only the newest so many change sets.")
@_formats
@with_home
def changes(home: Home, as_json: bool, as_csv: bool, **filters: Any) -> None:
    """List change sets, or sum them.

    An empty change set means that the feed worked and nothing relevant was edited. Repeat a filter to
    accept any of several values.

    \b
    Example:
      osm-pipeline changes --limit 10
      osm-pipeline changes --by mapper
    """
    brief = not (as_json or as_csv or filters["by"])
    with _published(home) as db:
        query = changes_query(**{name: value for name, value in filters.items() if value != ()})
        text = f"SELECT {_CHANGE_SET_COLUMNS} FROM ({query.sql}) ORDER BY 1" if brief else query.sql
        _print_query(db, text, query.parameters, as_json, as_csv)


@click.command()
@_formats
@with_home
def corrections(home: Home, as_json: bool, as_csv: bool) -> None:
    """List local fixes, standing and ended.

    \b
    Example:
      osm-pipeline corrections
    """
    with _published(home) as db:
        _print_query(db, CORRECTIONS, None, as_json, as_csv)
