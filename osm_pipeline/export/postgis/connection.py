"""Connects to PostgreSQL and explains its failures. No message repeats the URL, which may hold a password."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import tenacity

from osm_pipeline._util.extras import needs_extra
from osm_pipeline.errors import BadInput, PipelineError, TryLater, UsageError

with needs_extra("postgis", "sync"):
    import psycopg
    from psycopg import conninfo, errors

T = TypeVar("T")
# Its placeholders are $1 and $2, so a percent sign in a name needs no care.
Session = psycopg.RawCursor[tuple[Any, ...]]

_ATTEMPTS = 3
# Both ends give up a dead connection within two minutes. The server would otherwise hold the lock for hours.
_CLIENT_KEEPALIVES = {"keepalives_idle": 60, "keepalives_interval": 10, "tcp_user_timeout": 120_000}
# The server, the database and the role may each have other defaults. These hold for one transaction.
_SETTINGS = """
    -- A first copy takes long, and the session idles while the store is read. Only PostgreSQL 17 and later
    -- limit a whole transaction.
    SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
    SELECT set_config('transaction_timeout', '0', true)
    WHERE current_setting('transaction_timeout', true) IS NOT NULL;
    SET LOCAL tcp_keepalives_idle = 60; SET LOCAL tcp_keepalives_interval = 10;
    SET LOCAL tcp_user_timeout = 120000; SET LOCAL lock_timeout = {wait_ms}; SET LOCAL jit = off;
    -- These decide how values and types are read and written as text.
    SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC';
    SET LOCAL array_nulls = on; SET LOCAL standard_conforming_strings = on;
    SET LOCAL quote_all_identifiers = off;
    -- A policy that would hide rows from a DELETE then fails it.
    SET LOCAL row_security = off
"""
_NOTHING_CHANGED = "Nothing was changed."


class _ConnectionLost(TryLater):
    pass


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_ConnectionLost),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=tenacity.wait_exponential(0.25, exp_base=8),
    reraise=True,
)
def in_one_transaction(url: str, wait_seconds: float, work: Callable[[Session], T]) -> T:
    """Commits what `work` does. If the connection is lost, it starts again on a new one."""
    connection = _connect(url)
    place = place_of(connection)
    try:
        session = Session(connection)
        session.execute(_SETTINGS.format(wait_ms=min(max(round(wait_seconds * 1000), 1), 2**31 - 1)))
        result = work(session)
        connection.commit()
        return result
    except psycopg.Error as error:
        if connection.broken:
            raise _ConnectionLost(
                f"The connection to {place} was lost: {_text_of(error)}",
                "Run `sync` again. The tables and their position are at one whole change set.",
            ) from None
        raise _explained(error, place) from None
    finally:
        connection.close()


def place_of(connection: psycopg.Connection[Any]) -> str:
    return f"{connection.info.host}:{connection.info.port}/{connection.info.dbname}"


def _connect(url: str) -> psycopg.Connection[Any]:
    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10)}
    options: dict[str, Any] = {"fallback_application_name": "osm-pipeline", **timeout, **_CLIENT_KEEPALIVES}
    options |= _parsed(url) | {"client_encoding": "UTF8"}
    try:
        # Prepared statements would not survive a pooler.
        connection = psycopg.connect(prepare_threshold=None, **options)
    except psycopg.Error as error:
        cause = f"Cannot connect to PostgreSQL: {_text_of(error)}"
        # A failure to connect comes with no code.
        if re.search("authentication|password|does not exist|pg_hba|denied|invalid|bad value", cause):
            raise BadInput(cause, "Check the URL, and the password in PGPASSWORD or ~/.pgpass.") from None
        raise TryLater(cause, "Try again later. If it goes on, check the URL and the server.") from None
    # A sync that waited for another must see what that one has committed.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    return connection


def _parsed(url: str) -> dict[str, Any]:
    if isinstance(url, str) and url.startswith(("postgresql://", "postgres://")) and "\0" not in url:
        with suppress(psycopg.Error, UnicodeError):
            options = conninfo.conninfo_to_dict(url)
            # Part of a password with a bare @ or / ends up in one of these, which errors quote.
            if not any("@" in str(options.get(name)) for name in ("host", "port", "dbname")):
                return options
    raise UsageError(
        "That is no valid URL of a PostgreSQL database.",
        "Write postgresql://USER@HOST:PORT/DATABASE. Put a password in PGPASSWORD or ~/.pgpass, "
        "or percent-encode it in the URL.",
    )


def _explained(error: psycopg.Error, place: str) -> PipelineError:
    said = f"{place}: {_text_of(error)}"
    match error:
        case errors.LockNotAvailable() | errors.DeadlockDetected():
            return TryLater(
                f"Another sync, or another session, holds a lock in {place}. {_NOTHING_CHANGED}",
                "Try again when it has ended, or raise the setting store.lock_wait_seconds.",
            )
        case errors.InsufficientPrivilege():
            remedy = "Use the role that made the tables. A first sync needs the right to create them."
        case errors.ReadOnlySqlTransaction():
            remedy = "Name the primary server, and a role that has default_transaction_read_only off."
        case errors.DependentObjectsStillExist():
            remedy = "Drop what depends on it, run `sync`, and create that again."
        case errors.CharacterNotInRepertoire() | errors.UntranslatableCharacter():
            remedy = "Use a database in UTF8, and remove NUL characters from a product's text."
        case psycopg.DataError() | errors.ProgramLimitExceeded():
            remedy = "PostgreSQL cannot hold this value, so change it or its type in the product."
        case psycopg.OperationalError():
            return TryLater(said, f"{_NOTHING_CHANGED} Try again later, and see the server's log.")
        case _:
            remedy = "Remove the cause in PostgreSQL, and run `sync` again."
    return BadInput(said, f"{_NOTHING_CHANGED} {remedy}")


def _text_of(error: psycopg.Error) -> str:
    parts = (error.diag.message_primary or str(error), error.diag.message_detail, error.diag.context)
    return " ".join(". ".join(part.rstrip(".?\n")[:300] for part in parts if part).split()) + "."
