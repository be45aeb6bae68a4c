"""An OsmChange file with the elements that were written since a change set."""

from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.export.history_range import check_since
from osm_pipeline.export.output_file import Exported, writing
from osm_pipeline.export.pbf import refuse_old_format
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.lineage.element_changes import element_timestamp, refuse_unless_recorded
from osm_pipeline.sources.files.osm_writer import write_changes
from osm_pipeline.store.elements.in_file_order import written_since


def export_osc(home: Home, out: str | Path, since: int | str) -> Exported:
    """`since` is a cursor, or the id of a change set, which cannot be checked against a restore."""
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        refuse_old_format(db)
        if isinstance(since, str):
            (cursor := Cursor.parse(since)).check(db, "Import a new `osm-pipeline export pbf`.")
            since = cursor.change_set_id
        now = Cursor.newest(db)
        check_since(db, since, now.change_set_id)
        refuse_unless_recorded(db, since)
        compress = str(out).lower().endswith(".gz")
        count = write_changes(temporary, written_since(db, since), element_timestamp(db), compress=compress)
    return Exported(count, "changed elements", now.change_set_id, cursor=str(now))
