"""The stored elements as a PBF extract, with the header that says which feed goes on from it."""

from datetime import datetime
from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.export.output_file import Exported, writing
from osm_pipeline.export.selection import Selection
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.model.keys import NODE, RELATION, WAY
from osm_pipeline.sources.files.osm_writer import write_pbf
from osm_pipeline.sources.replication.outgoing import OutgoingFolder
from osm_pipeline.sources.replication.state import iso_time
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements.in_file_order import existing
from osm_pipeline.store.format_version import format_of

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


def export_pbf(home: Home, out: str | Path, selection: Selection) -> Exported:
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        refuse_old_format(db)
        now = Cursor.newest(db)
        if selection.is_everything:
            count = write_pbf(
                temporary, existing(db), _outgoing_header(home, db, now) or _upstream_header(db)
            )
            return Exported(count, "elements", now.change_set_id, cursor=str(now))
        db.execute(f"CREATE TEMP TABLE chosen AS SELECT feature_key FROM ({selection.features(db)})")
        db.execute(_COMPLETE)
        # It names no feed, since a diff may refer to elements that the selection has left out.
        header = _header(None, None, db.value("SELECT source_time FROM replication_state"))
        count = write_pbf(temporary, existing(db, "FROM complete"), header)
    return Exported(count, "elements", now.change_set_id)


def refuse_old_format(db: Database) -> None:
    if format_of(db) == 1:
        raise BadInput(
            "The published copy was written by an earlier release.",
            "Run `osm-pipeline refresh` to upgrade it.",
        )


def _upstream_header(db: Database) -> dict[str, str]:
    feed, sequence, moment = db.rows("SELECT feed, sequence, source_time FROM replication_state")[0]
    return _header(Path(feed).as_uri() if feed and feed.startswith("/") else feed, sequence, moment)


def _outgoing_header(home: Home, db: Database, now: Cursor) -> dict[str, str] | None:
    if not (path := home.outgoing_folder):
        return None
    folder = OutgoingFolder(path)
    state = folder.newest()
    # A writer may have published since this export began.
    while state and Cursor.parse(state.cursor).change_set_id > now.change_set_id:
        state = folder.state(state.sequence - 1)
    remedy = "Run `osm-pipeline refresh`, which starts the outgoing folder or says what is wrong with it."
    if not state:
        raise BadInput(f"{path} has no sequence that this export could go on from.", remedy)
    Cursor.parse(state.cursor).check(db, remedy)
    return _header(home.settings.replication.url or path.as_uri(), state.sequence, state.timestamp)


def _header(url: str | None, sequence: int | None, moment: datetime | None) -> dict[str, str]:
    values = {"base_url": url, "sequence_number": sequence, "timestamp": moment and iso_time(moment)}
    return {f"osmosis_replication_{name}": str(value) for name, value in values.items() if value is not None}
