"""The stored elements as a PBF extract, and those written since a change set as an OsmChange file.

Tags are sorted by key, and the metadata is not upstream's, so `osmium diff` needs both files stripped and
sorted alike. In a diff, each change set gets a second of its own, so after a fast catch-up a timestamp can be
ahead of the clock.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.export.history_range import check_since
from osm_pipeline.export.output_file import Exported, writing
from osm_pipeline.export.selection import Box, Selection
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.lineage.cursor import Cursor, element_timestamp, refuse_unless_recorded
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, RELATION, WAY, type_of
from osm_pipeline.region.notices import follows_a_wider_feed
from osm_pipeline.sources.files.osm_writer import Dated, write_changes, write_pbf
from osm_pipeline.sources.files.outline import read_box
from osm_pipeline.sources.location import name_of, parse_location
from osm_pipeline.sources.replication.outgoing import OutgoingFolder
from osm_pipeline.sources.replication.state import iso_time
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.in_file_order import ALL_KEYS, existing, written_since
from osm_pipeline.store.state_file import read_state

# Step by step, since DuckDB cannot keep all these joins within the memory limit at once.
_COMPLETE = f"""
    CREATE TEMP TABLE recent AS
    SELECT key, visible, refs FROM internal.recent_element
    WHERE rowid IN (SELECT max(rowid) FROM internal.recent_element GROUP BY key);

    CREATE TEMP MACRO parts(of_type) AS TABLE
    SELECT key AS whole, unnest(internal.refs(ref_blocks, ref_places)) AS part
    FROM internal.element WHERE kind = of_type AND key NOT IN (SELECT key FROM recent)
    UNION ALL SELECT key, unnest(refs) FROM recent WHERE visible AND key % 10 = of_type;

    CREATE TEMP TABLE member AS FROM parts({RELATION});

    CREATE TEMP TABLE complete AS
    WITH RECURSIVE reached(key) AS (FROM chosen UNION SELECT part FROM reached JOIN member ON whole = key)
    FROM reached;

    INSERT INTO complete SELECT part * 10 + {NODE} FROM parts({WAY}) WHERE whole IN (FROM complete);

    -- Routers need the turn restrictions on the chosen ways, and those are no features.
    INSERT INTO complete
    SELECT whole FROM member EXCEPT SELECT whole FROM member ANTI JOIN complete ON key = part;
"""
_BOX_OF_DATA = f"""
    SELECT min(west), min(south), max(east), max(north)
    FROM (SELECT west, south, east, north FROM fact_feature
          UNION ALL SELECT extent[1], extent[2], extent[3], extent[4]
          FROM internal.store WHERE isfinite(extent[1])
          UNION ALL SELECT x, y, x, y
          FROM (SELECT x / {UNITS_PER_DEGREE} AS x, y / {UNITS_PER_DEGREE} AS y FROM internal.recent_element
                WHERE visible AND abs(x) <= 180 * {UNITS_PER_DEGREE} AND abs(y) <= 90 * {UNITS_PER_DEGREE}))
"""
_BEFORE_ANY_EDIT = datetime(2004, 8, 9, tzinfo=UTC)  # the day on which OpenStreetMap began
_NO_URL = (
    "The header names no feed, because other tools can follow only an http or https URL. "
    "Serve the outgoing folder, and put its address in the setting replication.url."
)


class _Start(NamedTuple):
    """Where a tool goes on from the file."""

    url: str | None
    sequence: int | None
    timestamp: datetime | None

    @property
    def header(self) -> dict[str, str]:
        values = {
            "base_url": self.url if self.is_served else None,
            "sequence_number": self.sequence,
            "timestamp": self.timestamp and iso_time(self.timestamp),
        }
        return {f"osmosis_replication_{name}": str(each) for name, each in values.items() if each is not None}

    @property
    def is_served(self) -> bool:
        return (self.url or "").lower().startswith(("http://", "https://"))


def export_pbf(home: Home, out: str | Path, selection: Selection) -> Exported:
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        now, keys, warning = Cursor.newest(db), ALL_KEYS, None
        start = upstream = _Start(*db.rows("SELECT feed, sequence, source_time FROM replication_state")[0])
        region = db.value("SELECT outline FROM internal.region_zones")
        is_cut = region or ((state := read_state(home)) and follows_a_wider_feed(state))
        if selection.is_everything and home.outgoing_folder:
            start = _outgoing_start(home, OutgoingFolder(home.outgoing_folder), db, now)
            warning = None if start.is_served else _NO_URL
        elif is_cut or not selection.is_everything:
            # The feed covers more than the file. Its diffs would add the rest, and lack what that refers to.
            start = _Start(None, None, upstream.timestamp)
        if not selection.is_everything:
            db.execute(f"CREATE TEMP TABLE chosen AS SELECT feature_key FROM ({selection.features(db)})")
            db.execute(_COMPLETE)
            keys = "FROM complete"
        header = start.header | {"box": ",".join(map(str, _box(db, selection, region)))}
        # Every diff that this store writes from now on has a later timestamp.
        moment = min(filter(None, (upstream.timestamp, element_timestamp(db))))
        batches = existing(db, keys)
        dated = _backdated(batches, moment) if start is upstream else ((each, moment) for each in batches)
        count = write_pbf(temporary, dated, header)
    return Exported(
        count, "elements", now.change_set_id, warning, str(now) if selection.is_everything else None
    )


def _box(db: Database, selection: Selection, region: bytes | None) -> Box:
    """The place for which the file is whole. Tools such as tilemaker leave out what lies beyond it."""
    if selection.bbox:
        return read_box(selection.bbox).bounds
    box: Box = shapely.from_wkb(region).bounds if region else db.rows(_BOX_OF_DATA)[0]
    return (-180, -90, 180, 90) if None in box else box


def _backdated(batches: Iterable[pa.Table], moment: datetime) -> Iterator[Dated]:
    """For a file that upstream's diffs may be applied to.

    A delete in Geofabrik's diffs repeats the element's version and timestamp, and loses to a later timestamp.
    The store lacks the true ones, so the elements get one before them all. But Nominatim and osm2pgsql take
    the newest for the age of the data. So one untagged node has that: it is harmless if it stays.
    """
    early, is_dated = min(moment, _BEFORE_ANY_EDIT), False
    for elements in batches:
        is_bare = np.diff(arrays.ragged(elements["tags"])[0]) == 0
        is_bare &= type_of(to_numpy(elements["key"])) == NODE
        if not is_dated and is_bare.any():
            row, is_dated = int(is_bare.argmax()), True
            yield from ((elements.slice(0, row), early), (elements.slice(row, 1), moment))
            elements = elements.slice(row + 1)
        yield elements, early


def _outgoing_start(home: Home, folder: OutgoingFolder, db: Database, now: Cursor) -> _Start:
    state = folder.newest()
    # A writer may have published since this export began.
    while state and Cursor.parse(state.cursor).change_set_id > now.change_set_id:
        state = folder.state(state.sequence - 1)
    remedy = "Run `osm-pipeline refresh`, which starts the outgoing folder or says what is wrong with it."
    if not state:
        raise BadInput(f"{folder.path} has no sequence that this export could go on from.", remedy)
    Cursor.parse(state.cursor).check(db, remedy)
    url = home.settings.replication.url  # the file is passed on, so it gets no login and no token
    return _Start(url and name_of(parse_location(url)), state.sequence, state.timestamp)


def export_osc(home: Home, out: str | Path, since: int | str) -> Exported:
    """`since` is a cursor, or the id of a change set, which cannot be checked against a restore."""
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        if isinstance(since, str):
            (cursor := Cursor.parse(since)).check(db, "Import a new `osm-pipeline export pbf`.")
            since = cursor.change_set_id
        now = Cursor.newest(db)
        check_since(db, since, now.change_set_id)
        refuse_unless_recorded(db, since)
        compress = str(out).lower().endswith(".gz")
        count = write_changes(temporary, written_since(db, since), element_timestamp(db), compress=compress)
    return Exported(count, "changed elements", now.change_set_id, cursor=str(now))
