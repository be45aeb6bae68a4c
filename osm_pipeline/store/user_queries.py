"""Runs the queries that users write, and keeps them from writing to the pipeline's own files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from osm_pipeline.config.home import Home, identity, real
from osm_pipeline.errors import BadInput
from osm_pipeline.store.database import Database, Parameters
from osm_pipeline.store.query_file_access import Target, files_read_by, written_by

# A setting stays open if it cannot name a file, change how SQL is parsed or start a download.
# `written_by` checks temp_directory and log_query_path, which only a SET can change.
_OPEN_SETTINGS = """
    SELECT list(name) FROM duckdb_settings()
    WHERE name NOT IN ('lock_configuration', 'allowed_configs', 'autoinstall_known_extensions')
      AND (input_type NOT LIKE 'VARCHAR%'
           OR NOT regexp_matches(concat(name, description), 'director|path|file|parser|dialect', 'i')
           OR name IN ('temp_directory', 'log_query_path', 'max_temp_directory_size', 'search_path', 'schema',
                       'file_search_path', 'enable_profiling', 'profiling_coverage'))
"""
# These belong to an extension, so DuckDB does not list them until it is loaded.
_S3_SETTINGS = "region endpoint url_style use_ssl access_key_id secret_access_key session_token"
_IN_PLAIN_WORDS = {
    r"executing the UDF: (?:\w+: )?(.*)": r"\1",
    r'"query_table" does not support '
    r'lateral.*?column "(.*?)"': r"Write '\1' in quotes where it is given to nearby.",
    r'"nearby_input" (does not have a column|not found)': (
        "Each table given to nearby needs feature_key and geom."
    ),
    r'(?s)name "?(?i:(st_\w+))"? (?:is not in the catalog|does not exist)': (
        r"There is no function \1. The manual's page “Ask spatial questions” lists those there are."
    ),
}


def protect_own_files(db: Database) -> None:
    """Readies a connection for a user's queries. Each must then go through `run_up_to_last`."""
    # This function would run a statement that nobody has checked. The macro hides it from query() too.
    db.execute(
        "CREATE TEMP MACRO json_execute_serialized_sql(tree) AS TABLE "
        "SELECT error('json_execute_serialized_sql is not available here.')"
    )
    # The lock also binds functions such as enable_logging, however deeply they are nested.
    db.execute(
        "SET allowed_configs = ?",
        [db.value(_OPEN_SETTINGS) + [f"s3_{name}" for name in _S3_SETTINGS.split()]],
    )
    db.execute("SET lock_configuration = true")


def run_up_to_last(home: Home, db: Database, query: str, parameters: Parameters = None) -> str:
    """Runs all of a text's statements but the last, and returns that one, checked, for the caller to run.

    Each is checked only when its turn comes, since the ones before it can change what it means.
    """
    home = Home(home.path)  # The settings may have come to name another mapping file.
    statements = db.connection.extract_statements(query)
    for statement in statements:
        is_last = statement is statements[-1]
        for target in written_by(db, statement, parameters if is_last else None):
            _check(home, target)
        if is_last:
            return statement.query
        db.connection.execute(statement.query).complete()
    return query


def check_product_query(db: Database, select: str) -> None:
    """Raises BadInput unless a SELECT is safe to run on the writer's own connection."""
    for file in files_read_by(db, select):
        # Closing any descriptor of the live file would drop DuckDB's lock on it.
        if identity(file) == identity(db.path):
            raise BadInput(
                f"The query reads {file}, which is the live store's own file.",
                "Name the store's tables instead, such as fact_feature.",
            )


def _check(home: Home, target: Target) -> None:
    try:
        file = _own_file_at(home, target)
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot write to {target.path}: {error}.", "Give another name.") from None
    if file:
        raise BadInput(
            f"The query could write to {file}, which is one of the pipeline's own files.",
            "Write to another file or to a new folder. To read the pipeline's files, ATTACH with READ_ONLY. "
            "Fix data with `osm-pipeline apply FILE --reason correction`.",
        )


def _own_file_at(home: Home, target: Target) -> Path | None:
    if file := _own_file_in(home, target.path, target.at_any_depth):
        return file
    if not target.path.is_dir():
        return None
    # The folder may hold links to the pipeline's files. Partitions go into folders named KEY=VALUE.
    for pattern in ("**/*",) if target.at_any_depth else ("*", "*=*/**/*"):
        for entry in target.path.glob(pattern):
            if entry.is_dir():
                is_suspect = entry.is_symlink() and (target.at_any_depth or "=" in entry.name)
            else:
                is_suspect = entry.is_symlink() or entry.lstat().st_nlink > 1
            if is_suspect and (file := _own_file_in(home, entry, at_any_depth=True)):
                return file
    return None


def _own_file_in(home: Home, path: Path, at_any_depth: bool) -> Path | None:
    """`path` if it is the pipeline's own, or else one of the pipeline's files in the folder `path`."""
    if home.owns(path):
        return path
    if path.is_dir():
        for own in home.own_paths:
            for folder in (real(own).parent, real(own.parent)):
                if identity(path) in map(identity, (folder, *folder.parents) if at_any_depth else (folder,)):
                    return own
    return None


@contextmanager
def query_errors() -> Iterator[None]:
    """Turns the failure of a user's query into BadInput."""
    try:
        yield
    except duckdb.Error as error:
        remedy = "Correct the query. `SHOW TABLES` and `DESCRIBE fact_feature` show what there is."
        if "read-only" in str(error):
            remedy = "Queries cannot write. Fix data with `osm-pipeline apply FILE --reason correction`."
        elif "configuration has been locked" in str(error):
            remedy = (
                "A setting that could write to the pipeline's own files or start a download is locked. "
                "To change it, open the published copy read-only in DuckDB itself."
            )
        raise BadInput(message_of(error), remedy) from None


def message_of(error: BaseException) -> str:
    """DuckDB's own words, unless they are about the inside of a spatial function."""
    for pattern, words in _IN_PLAIN_WORDS.items():
        if found := re.search(pattern, str(error)):
            return found.expand(words)
    return str(error).strip()


def run_query(
    db: Database, query: str, parameters: Parameters
) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """A query as column names and rows, with geometry as WKT."""
    relation = db.connection.sql(query, params=parameters or None)
    if relation is None or not relation.columns:
        return [], iter(())
    names = list(relation.columns)
    is_geometry = [str(each).startswith("GEOMETRY") for each in relation.types]
    if any(is_geometry):
        columns = (
            f"ST_AsText(#{n})" if geometry else f"#{n}" for n, geometry in enumerate(is_geometry, start=1)
        )
        relation = relation.project(", ".join(columns))
    return names, iter(relation.iter_rows())


def distinct_names(names: Sequence[str]) -> list[str]:
    """A repeated `name` becomes `name_1`, or the next such name that no other column has."""
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in count(1))
        free = (each for each in numbered if each not in names and each not in distinct)
        distinct.append(next(free) if name in distinct else name)
    return distinct
