"""`Reader`: reads the published copy into pandas DataFrames."""

import os
from collections.abc import Iterable
from dataclasses import asdict, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pandas as pd

from osm_pipeline._util.extras import needs_extra
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.export.net_changes import changes_after
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.lineage.history import Version
from osm_pipeline.lineage.listings import CORRECTIONS, changes_query
from osm_pipeline.lineage.relation_history import history_of_element
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.operations.reading import open_published
from osm_pipeline.spatial.on_demand import add_functions_for, load_extensions
from osm_pipeline.store.database import Database, Parameters
from osm_pipeline.store.user_queries import distinct_names, protect_own_files, query_errors, run_up_to_last

if TYPE_CHECKING:
    import geopandas


class NetChanges(NamedTuple):
    changes: pd.DataFrame
    cursor: str  # for the next call


class Reader:
    """Reads a home's published copy, and moves to a newer one between calls. It never blocks the pipeline.

    `home` defaults to $OSM_PIPELINE_HOME, or else ./var. Every call raises PipelineError if the home has no
    published copy. Geometry comes as WKB, except from `geodataframe`. Use one Reader for each thread.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home.at(home)
        self._db: Database | None = None
        self._identity: tuple[int, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    @property
    def sequence(self) -> int | None:
        """The sequence that the newest published copy shows."""
        sequence: int | None = self._newest().value("SELECT sequence FROM replication_state")
        return sequence

    def sql(self, query: str, parameters: Parameters = None) -> pd.DataFrame:
        """The rows of the last statement in `query`, whose placeholders take `parameters`.

        Raises PipelineError if a statement fails, or would write to the pipeline's own files.
        """
        return self._frame(query, parameters)[0]

    def geodataframe(
        self, query: str, parameters: Parameters = None, *, crs: Any = "EPSG:4326"
    ) -> "geopandas.GeoDataFrame":
        """Like `sql`, with each GEOMETRY column as shapes. The first of them is the active geometry.

        Give `crs` if the query has changed the coordinates with ST_Transform. It needs the extra `geopandas`.
        """
        from pyproj import CRS
        from pyproj.exceptions import CRSError

        from osm_pipeline.spatial.local_plane import are_degrees

        with needs_extra("geopandas", "geodataframe"):
            import geopandas
        frame, geometries = self._frame(query, parameters)
        if not geometries:
            raise UsageError("The query gives no GEOMETRY column.", "Select `geom`, or use `sql`.")
        try:
            crs = CRS.from_user_input(crs)
        except CRSError:
            raise UsageError(
                f"{crs!r} is no coordinate system.", 'Give one such as 3857 or "EPSG:25831".'
            ) from None
        for name in geometries:
            wkb = [bytes(each) if isinstance(each, bytes | bytearray) else None for each in frame[name]]
            frame[name] = geopandas.GeoSeries.from_wkb(wkb, crs=crs)
            if crs.is_geographic and not are_degrees(frame[name].to_numpy()):
                raise UsageError(
                    f"The column {name} is not in longitude and latitude.", "Name its system with `crs`."
                )
        return geopandas.GeoDataFrame(frame, geometry=geometries[0])

    def features(
        self,
        *,
        change_set: int | None = None,
        sequence: int | None = None,
        as_of: datetime | str | None = None,
        source_time: datetime | str | None = None,
    ) -> pd.DataFrame:
        """The feature table now, or at one point. `as_of` is by our clock, and `source_time` by the feed's.

        Raises PipelineError if several points are given, or the kept history cannot show the whole table.
        """
        points: dict[str, Any] = {
            "features_at_change_set": change_set,
            "features_at_sequence": sequence,
            "features_as_of": as_of,
            "features_at_source_time": source_time,
        }
        given = {macro: point for macro, point in points.items() if point is not None}
        if len(given) > 1:
            raise UsageError("More than one point in time was given.", "Give one at most.")
        source = f"{next(iter(given))}(?)" if given else "fact_feature"
        return self.sql(f"FROM {source} ORDER BY feature_key", list(given.values()))

    def history(self, element: str) -> pd.DataFrame:
        """A row for each change to `way/123`, `w123` or an openstreetmap.org URL, oldest first."""
        versions = history_of_element(self._newest(), parse_reference(element))
        return pd.DataFrame(map(asdict, versions), columns=[field.name for field in fields(Version)])

    def changes(
        self,
        *,
        by: str | None = None,
        mapper: str | Iterable[str] | None = None,
        osm_changeset: int | Iterable[int] | None = None,
        reason: str | Iterable[str] | None = None,
        actor: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """The change sets that match, or their sums `by` one of the choices of `changes --by`.

        A filter takes one value, or a list of which any may match.
        """
        query = changes_query(by=by, mapper=mapper, osm_changeset=osm_changeset, reason=reason, actor=actor)
        return self.sql(query.sql, query.parameters)

    def changes_since(self, cursor: str | None = None) -> NetChanges:
        """A row for each feature that has changed since the call that gave `cursor`, and the next cursor.

        A row has an `action` and the feature as it is now. That of a deleted feature has only its keys and
        class. Without a cursor, every feature comes as `created`.

        Raises PipelineError if the cursor is another store's, the store has been restored to before it, or
        the record of the changes is damaged. Start again without a cursor then.
        """
        # A connection of its own, so that the caller's temporary tables and settings play no part.
        with open_published(self._home) as db, query_errors():
            if cursor is None:
                query = "SELECT 'created' AS action, * FROM fact_feature"
            else:
                query = changes_after(db, Cursor.parse(cursor))
            changes = db.connection.execute(f"FROM ({query}) ORDER BY feature_key").df()
            return NetChanges(changes, str(Cursor.newest(db)))

    def corrections(self) -> pd.DataFrame:
        """Local corrections, standing and ended."""
        return self.sql(CORRECTIONS)

    def _frame(self, query: str, parameters: Parameters) -> tuple[pd.DataFrame, list[str]]:
        """The rows, and the names of their GEOMETRY columns."""
        with query_errors():
            db = self._newest()
            add_functions_for(db, query)
            result = db.connection.execute(run_up_to_last(self._home, db, query, parameters), parameters)
            columns = result.description or ()
            frame = result.df()
        names = [column[0] for column in columns]
        if len(set(names)) < len(names):  # DuckDB would give a repeated `a` the name of a later `a_1`.
            frame.columns = pd.Index(distinct_names(names))
        kinds = (str(column[1]) for column in columns)
        return frame, [
            str(name) for name, kind in zip(frame, kinds, strict=False) if kind.startswith("GEOMETRY")
        ]

    def _newest(self) -> Database:
        file = self._home.published_file
        stat = file.stat() if file.exists() else None
        identity = stat and (stat.st_ino, stat.st_mtime_ns)
        if self._db is None or identity != self._identity:
            self.close()
            self._db, self._identity = open_published(self._home), None
            load_extensions(self._db, self._home)
            protect_own_files(self._db)
            self._identity = identity
        return self._db
