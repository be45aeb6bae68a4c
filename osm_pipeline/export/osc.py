"""An OsmChange file with the elements that were written since a change set."""

from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.export.history_range import NEWEST, HistoryPoint, change_set_at, check_since
from osm_pipeline.export.output_file import Exported, writing
from osm_pipeline.export.pbf import refuse_old_format
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.lineage.element_changes import element_timestamp, refuse_unless_recorded
from osm_pipeline.sources.files.osm_writer import write_changes
from osm_pipeline.store.elements.in_file_order import written_since


def export_osc(home: Home, out: str | Path, since: HistoryPoint) -> Exported:
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        refuse_old_format(db)
        first = 0 if since.change_set == 0 else change_set_at(db, since)
        last = change_set_at(db, NEWEST)
        check_since(db, first, last)
        refuse_unless_recorded(db, first)
        compress = str(out).lower().endswith(".gz")
        count = write_changes(temporary, written_since(db, first), element_timestamp(db), compress=compress)
    return Exported(count, "changed elements", last)
