"""Cuts a full-history file into a first state and the diffs that follow it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.ingest.extent import Extent
from osm_pipeline.model.elements import ELEMENTS, as_elements
from osm_pipeline.model.keys import label
from osm_pipeline.sources.files import unicode_repair
from osm_pipeline.sources.files.extract import Extract, read_versions
from osm_pipeline.sources.files.xml_extract import Batch
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database

_MOST_STEPS = 20_000
_BATCH_ROWS = 65_536
_UNITS = {"h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year"}
# A version counts from its own time, or from a later version's if the clock has stepped back.
_BY_TIME = """
    CREATE TABLE by_time AS
    SELECT * REPLACE (if(visible, x, NULL) AS x, if(visible, y, NULL) AS y, if(visible, refs, NULL) AS refs),
           min(edited_at) OVER (PARTITION BY key ORDER BY version DESC) AS since
    FROM version ORDER BY since
"""
_FIRST_STATE = """
    FROM by_time WHERE since <= ?
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY version DESC) = 1 AND visible
    ORDER BY key % 10, key
"""


@dataclass(frozen=True)
class Steps:
    """What `--history-from` and `--every` ask for."""

    start: datetime
    every: str  # as DuckDB writes an interval

    @classmethod
    def read(cls, start: str | date, every: str | None) -> "Steps":
        try:
            moment = datetime.fromisoformat(str(start).strip())
        except ValueError:
            raise UsageError(f"{start!r} is not a date.", "Write it like 2008-01-01.") from None
        units = "|".join(f"{short}|{name}s?" for short, name in _UNITS.items())
        if not (found := re.fullmatch(rf"([1-9]\d{{0,3}})? *({units})", str(every or "7d").strip().lower())):
            raise UsageError(
                f"{every!r} is not the length of a step.", "Write it like 12h, 7d, 2w, 1mo or 1y."
            )
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        return cls(moment, f"{found[1] or 1} {_UNITS.get(found[2], found[2])}")


class FullHistory:
    def __init__(self, db: Database, extract: Extract, steps: Steps, progress: Progress) -> None:
        self._db, self._extract, self.start, self.extent = db, extract, steps.start, Extent()
        self._spool(progress)
        self.end: datetime = extract.timestamp or db.value("SELECT max(edited_at) FROM by_time")
        if not self.end or self.start > self.end:
            raise BadInput(
                f"{extract.file.origin} has no history after {self.start:%Y-%m-%d}.", "Give an earlier date."
            )
        sql = f"FROM range(?::TIMESTAMPTZ, ?::TIMESTAMPTZ, ?::INTERVAL) LIMIT {_MOST_STEPS + 1}"
        self.times = [*(time for (time,) in db.rows(sql, [self.start, self.end, steps.every])[1:]), self.end]
        if len(self.times) > _MOST_STEPS:
            raise UsageError(
                f"That would take over {_MOST_STEPS:,} steps.", "Give a later date, or a longer --every."
            )

    def first_state(self) -> Extract:
        def batches() -> Iterator[Batch]:
            for rows in self._db.connection.sql(_FIRST_STATE, params=[self.start]).to_arrow_reader(
                _BATCH_ROWS
            ):
                yield Batch(as_elements(pa.table(rows)), None)

        return replace(self._extract, timestamp=self.start, batches=batches)

    def diffs(self) -> Iterator[tuple[datetime, pa.Table]]:
        """Each step's end, and its versions. The last step takes all that are left."""
        for after, until in zip([self.start, *self.times], self.times, strict=False):
            sql = "FROM by_time WHERE since > ? AND (since <= ? OR ?) ORDER BY key, version"
            yield until, as_elements(self._db.arrow(sql, [after, until, until == self.end])).combine_chunks()

    def _spool(self, progress: Progress) -> None:
        db, file, doubtful = self._db, self._extract.file, [arrays.NO_KEYS]
        db.execute("CREATE TABLE version AS FROM empty", empty=ELEMENTS.empty_table())
        for versions, keys in read_versions(self._extract, progress):
            is_bare = to_numpy(
                pc.or_(versions["edited_at"].is_null(), pc.equal(versions["version"], 0)), True
            )
            if is_bare.any():
                raise BadInput(
                    f"{file.origin} is no full-history file: "
                    f"{label(versions['key'][is_bare.argmax()].as_py())} "
                    "has no version or no timestamp.",
                    "Give an .osh.pbf file, or leave out --history-from.",
                )
            self.extent.add(versions.filter(versions["visible"]))
            db.append("version", versions)
            doubtful.append(keys)
        if len(keys := arrays.distinct(*doubtful)):
            theirs = "FROM version WHERE key IN (FROM doubtful)"
            rows = as_elements(db.arrow(f"{theirs} ORDER BY rowid", doubtful=key_table(keys)))
            db.execute(f"DELETE {theirs}", doubtful=key_table(keys))
            db.append("version", unicode_repair.mended(file, rows, keys)[0])
        self.extent.add_stated(self._extract.box)
        progress("Ordering the versions by time", 0, None)
        db.execute(_BY_TIME)


@contextmanager
def full_history(home: Home, extract: Extract, steps: Steps, progress: Progress) -> Iterator[FullHistory]:
    """The caller holds the home's lock, and so its scratch folder."""
    file, limit = home.scratch / "history.duckdb", home.settings.store.memory_limit_mb
    with Database.open(file, memory_limit_mb=limit, spill=file.with_suffix(".spill"), is_scratch=True) as db:
        yield FullHistory(db, extract, steps, progress)
