"""Reads OSM changesets from XML: a file of their feed, or the planet's dump."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import osmium

from osm_pipeline.errors import BadInput
from osm_pipeline.sources.files import opl_converter, osmium_errors
from osm_pipeline.sources.files.file_type import compression_of


class OsmChangeset(NamedTuple):
    id: int
    mapper: str | None
    created_at: datetime | None
    closed_at: datetime | None  # None while it is open
    tags: dict[str, str]


def read_changesets(
    path: Path, origin: str, is_wanted: Callable[[int, datetime | None], bool] = lambda id, closed_at: True
) -> Iterator[OsmChangeset]:
    file = osmium.io.File(path.absolute(), f"xml.{compression_of(path, origin)}".removesuffix("."))
    reader: Any = osmium.FileProcessor(file, osmium.osm.CHANGESET)
    try:
        for each in reader:
            if is_wanted(each.id, closed_at := _time(each.closed_at)):
                tags = {tag.k: tag.v for tag in each.tags}
                yield OsmChangeset(each.id, each.user or None, _time(each.created_at), closed_at, tags)
    except osmium_errors.EXCEPTIONS as error:
        raise BadInput(
            f"{origin} cannot be read as OSM changesets: {opl_converter.text_of(error)}.",
            "Give a whole XML file of <changeset> elements, plain or as .gz or .bz2.",
        ) from None


def _time(moment: datetime) -> datetime | None:
    return moment if moment.timestamp() > 0 else None
