"""Column schemas for the UI. They are declared here because the graph must load without a store."""

from collections.abc import Iterable

import dagster as dg

from osm_pipeline.orchestration.region import Region
from osm_pipeline.products.base import Column

FEATURE_COLUMNS = (
    Column("feature_key", "BIGINT", "OSM id × 10, plus 1 for a node, 2 for a way, 3 for a relation"),
    Column("snapshot_key", "BIGINT", "The change set that wrote the row"),
    Column("class_key", "VARCHAR", "The first class of the mapping that matches"),
    Column("subclass", "VARCHAR", "The value of the matching tag"),
    Column("area_key", "BIGINT", "The most local administrative area that holds it"),
    Column("osm_type", "VARCHAR", "node, way or relation"),
    Column("osm_id", "BIGINT", "The element's id"),
    Column("osm_version", "INTEGER", "The element's version"),
    Column("name", "VARCHAR", "The name tag"),
    Column("geom", "GEOMETRY", "Longitude and latitude"),
    Column("area_m2", "DOUBLE", "On the WGS84 ellipsoid"),
    Column("length_m", "DOUBLE", "On the WGS84 ellipsoid"),
    Column("tags", "MAP(VARCHAR, VARCHAR)", "All tags, sorted by key"),
    Column("admin_level", "INTEGER", "Set for administrative areas alone"),
    *(Column(side, "DOUBLE", "A side of the bounding box") for side in ("west", "south", "east", "north")),
    *(Column(f"point_{axis}", "DOUBLE", "The point that decides area_key") for axis in ("lon", "lat")),
    Column("classes", "VARCHAR[]", "Every class that fits, in the mapping's order"),
    Column("subclasses", "VARCHAR[]", "The subclass in each of those classes"),
)
CHANGE_SET_COLUMNS = (
    Column("change_set_id", "BIGINT", "One transaction; the order of history"),
    Column("epoch", "INTEGER", "Starts at a load, reload or feed switch"),
    Column("sequence", "BIGINT", "The feed's sequence, if it moved the store to one"),
    Column("reason", "VARCHAR", "See dim_reason"),
    Column("actor", "VARCHAR", "Who is responsible for it"),
    Column("note", "VARCHAR", "The actor's words"),
    Column("source", "VARCHAR", "The file or URL that was read"),
    Column("source_sha256", "VARCHAR", "Its hash"),
    Column("source_time", "TIMESTAMP WITH TIME ZONE", "What time the source is current to"),
    Column("applied_at", "TIMESTAMP WITH TIME ZONE", "By the store's clock"),
    Column("run_id", "VARCHAR", "The Dagster run that wrote it"),
    Column("features_total", "BIGINT", "Rows in fact_feature afterwards"),
)
RECONCILIATION_COLUMNS = (
    Column("checked_at", "TIMESTAMP WITH TIME ZONE", "When it ran"),
    Column("change_set_id", "BIGINT", "The state that it checked"),
    Column("mode", "VARCHAR", "How far it looked"),
    Column("discrepancies", "BIGINT", "How many it found"),
    Column("kinds", "MAP(VARCHAR, BIGINT)", "How many of each kind"),
    Column("repaired_by", "BIGINT[]", "The change sets of its repair"),
)


def table_metadata(region: Region, table: str, columns: Iterable[Column]) -> dict[str, str | dg.TableSchema]:
    described = [dg.TableColumn(column.name, column.type, column.description) for column in columns]
    schema = {"dagster/column_schema": dg.TableSchema(described)} if described else {}
    return {"dagster/table_name": region.table(table), **schema}
