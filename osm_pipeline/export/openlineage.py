"""Delivers OpenLineage events through the official client, to a file or to the configured endpoint."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import requests
from openlineage.client import OpenLineageClient
from openlineage.client.transport import Transport
from openlineage.client.transport.file import FileConfig, FileTransport
from openlineage.client.transport.http import HttpConfig, HttpTransport

from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, PipelineError, TryLater, UsageError
from osm_pipeline.export.history_range import NEWEST, HistoryPoint, change_set_at, check_since
from osm_pipeline.export.lineage_events import Events
from osm_pipeline.export.output_file import Exported, writing
from osm_pipeline.operations.reading import open_published

API_KEY_VARIABLE = "OPENLINEAGE_API_KEY"

# Left on, the client would name whatever git checkout the command happens to run in as the jobs' source.
_CLIENT_CONFIG = {"facets": {"source_code_location": {"disabled": True}}}


def export_openlineage(
    home: Home, out: str | Path | None, point: HistoryPoint = NEWEST, since: int = 0
) -> Exported:
    """One JSON event a line in `out`; with no `out`, one request for each event."""
    if out is None:
        return _send(home, point, since)
    with writing(home, out) as temporary:
        try:
            return _emit(home, FileTransport(FileConfig(str(temporary), append=True)), point, since)
        except RuntimeError as error:
            if isinstance(error.__cause__, OSError):  # the transport wraps a full disk
                raise error.__cause__ from None
            raise


def _send(home: Home, point: HistoryPoint, since: int) -> Exported:
    settings = home.settings.openlineage
    if settings.url is None:
        raise UsageError(
            "There is nowhere to send the events.",
            f"Give a file as OUT, or set `url` under [openlineage] in {home.settings_file}.",
        )
    key = os.environ.get(API_KEY_VARIABLE)
    config = {
        "url": settings.url.rstrip("/") + "/",
        "endpoint": settings.endpoint.lstrip("/"),
        "timeout": settings.timeout_seconds,
        "retry": dict.fromkeys(("total", "read", "connect"), settings.retries),
        "auth": {"type": "api_key", "apiKey": key} if key else {},
    }
    try:
        transport = HttpTransport(HttpConfig.from_dict(config))
    except ValueError:
        raise BadInput("The setting openlineage.url is not a valid URL.", "Correct it.") from None
    try:
        return _emit(home, transport, point, since)
    except requests.RequestException as error:
        raise _explained(error, urlsplit(settings.url).netloc.rpartition("@")[2]) from None
    finally:
        transport.close()


def _emit(home: Home, transport: Transport, point: HistoryPoint, since: int) -> Exported:
    client = OpenLineageClient(transport=transport, config=_CLIENT_CONFIG)
    if client.transport is not transport:
        raise UsageError("The OpenLineage client is switched off.", "Unset OPENLINEAGE_DISABLED.")
    with open_published(home) as db:
        last = change_set_at(db, point)
        check_since(db, since, last)
        count = 0
        for event in Events(db, home.settings.openlineage.namespace).between(since, last):
            client.emit(event)
            count += 1
    return Exported(count, "events", last)


def _explained(error: requests.RequestException, host: str) -> PipelineError:
    """Names the host alone: the URL may hold a password."""
    status = error.response.status_code if error.response is not None else None
    if status is not None and status < 500 and status not in (408, 429):
        return BadInput(
            f"The OpenLineage endpoint at {host} refused an event with HTTP {status}.",
            f"Check the settings under [openlineage], and {API_KEY_VARIABLE}.",
        )
    return TryLater(
        f"The OpenLineage endpoint at {host} gave no usable answer.",
        "Run the command again when it is up. Events that are sent twice keep their run ids.",
    )
