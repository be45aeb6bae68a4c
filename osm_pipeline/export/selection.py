"""The part of the store that an export holds: some classes, a box, or a product's table."""

from dataclasses import dataclass

import shapely

from osm_pipeline._util.quoting import literal
from osm_pipeline.errors import UsageError
from osm_pipeline.features.class_views import class_names
from osm_pipeline.sources.files.outline import is_box, read_box
from osm_pipeline.spatial.binding import add_functions
from osm_pipeline.store.database import Database

Box = tuple[float, float, float, float]

# The history may have only a feature's old box, and a repair not even that. A tombstone too many is safe.
_SELECTED_CHANGES = """
    FROM ({changes}) WHERE action <> 'deleted' AND {is_selected}
    UNION ALL BY NAME
    SELECT 'deleted' AS action, feature_key, snapshot_key, class_key, osm_type, osm_id
    FROM ({changes})
    WHERE (action = 'deleted' OR ({is_selected}) IS NOT TRUE)
      AND feature_key IN (
          SELECT feature_key
          FROM (SELECT *, unnest(old_bbox) FROM feature_change WHERE change_set_id > {since})
          WHERE (action IN ('modified', 'deleted') AND ({was_near}) IS NOT FALSE)
             OR change_set_id IN (SELECT change_set_id FROM change_set WHERE reason = 'reconstruction'))
"""


@dataclass(frozen=True)
class Selection:
    """A feature is selected whole if one of the classes fits it, and its geometry meets the box."""

    classes: tuple[str, ...] = ()
    bbox: str | None = None  # W,S,E,N, read as --region reads it
    table: str | None = None

    def __post_init__(self) -> None:
        if self.bbox is not None and not is_box(self.bbox):
            raise UsageError(
                f"{self.bbox!r} is not a box.", "Give WEST,SOUTH,EAST,NORTH in degrees, as 1.5,42.4,1.6,42.6."
            )
        if self.bbox is not None:
            read_box(self.bbox)
        if self.table == "":
            raise UsageError("--table is empty.", "Give the name of a product, or leave it out.")

    @property
    def is_everything(self) -> bool:
        return not self.classes and self.bbox is None and self.table is None

    @property
    def boxes(self) -> list[Box]:
        """None without a box, and two for one that crosses 180°."""
        return [] if self.bbox is None else [part.bounds for part in shapely.get_parts(read_box(self.bbox))]

    def features(self, db: Database, source: str = "FROM fact_feature") -> str:
        """A query, for this connection, for the selected rows of `source`. `table` plays no part."""
        return f"SELECT * FROM ({source}) WHERE {self.condition(db)}"

    def condition(self, db: Database) -> str:
        """Whether a row with the columns of fact_feature is selected."""
        fits = self.fits(db, "classes")
        if self.bbox is None:
            return fits
        inside = " OR ".join(
            f"(west >= {w} AND south >= {s} AND east <= {e} AND north <= {n})" for w, s, e, n in self.boxes
        )
        # Only the few geometries whose own box crosses the edge go to Python.
        return f"{fits} AND {self.meets_box()} AND if({inside}, true, {self.intersects(db, 'geom')})"

    def changes(self, db: Database, changes: str, since: int) -> str:
        """Narrows a query of `net_changes`. A feature that may have left the selection gets a tombstone."""
        if self.is_everything:
            return changes
        return _SELECTED_CHANGES.format(
            changes=changes,
            since=since,
            is_selected=self.condition(db),
            was_near=f"{self.fits(db, 'coalesce(old_classes, [old_class_key])')} AND {self.meets_box()}",
        )

    def fits(self, db: Database, classes: str) -> str:
        """Whether the SQL list `classes` has a selected class."""
        known = class_names(db)
        if unknown := [name for name in self.classes if name not in known]:
            raise UsageError(f"The mapping has no class {unknown[0]!r}.", f"Choose from {', '.join(known)}.")
        return (
            f"list_has_any({classes}, [{', '.join(map(literal, self.classes))}])" if self.classes else "true"
        )

    def meets_box(self) -> str:
        """Whether the box in the columns west, south, east and north meets the selected one."""
        meets = (
            f"(west <= {e} AND south <= {n} AND east >= {w} AND north >= {s})" for w, s, e, n in self.boxes
        )
        return f"({' OR '.join(meets) or 'true'})"

    def intersects(self, db: Database, geometry: str) -> str:
        """Whether the SQL expression `geometry` has a point in the selected box."""
        if self.bbox is None:
            return "true"
        add_functions(db)
        return f"ST_Intersects({geometry}, {literal(read_box(self.bbox).wkt)}::GEOMETRY)"


EVERYTHING = Selection()
