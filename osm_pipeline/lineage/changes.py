"""What a range of change sets did, in the form that the planner reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Objects, to_numpy
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.model.edges import AREAS, GEOMETRY_COLUMNS, TAG_PREFIX, Edge, Reading
from osm_pipeline.model.keys import id_of
from osm_pipeline.store.boxes import boxes_of
from osm_pipeline.store.database import Database

_SUMMARY = """
    SELECT count(DISTINCT change_set_id),
           min(change_set_id) FILTER (reconstructed),
           coalesce(sum(features_created + features_modified + features_deleted + features_restored), 0),
           coalesce(bool_or(problems_changed > 0), false)
    FROM change_set WHERE change_set_id BETWEEN $first AND $last
"""

_SIDES = """
    WITH change AS (FROM feature_change WHERE change_set_id BETWEEN $first AND $last),
    side AS (
        SELECT change_set_id, feature_key, true AS is_old, changed_columns, changed_tags,
               old_class_key AS class_key, old_area_key AS area_key, unnest(old_bbox),
               old_classes AS classes, old_subclasses AS subclasses
        FROM change WHERE action IN ('modified', 'deleted')
        UNION ALL
        SELECT change_set_id, feature_key, false, changed_columns, changed_tags,
               new_class_key, new_area_key, unnest(new_bbox), new_classes, new_subclasses
        FROM change WHERE action <> 'deleted'),
    version AS (
        SELECT closed_by AS change_set_id, true AS is_old, {content} FROM internal.superseded
        WHERE closed_by BETWEEN $first AND $last AND content = 'kept'
        UNION ALL
        SELECT snapshot_key, false, {content} FROM internal.version
        WHERE snapshot_key BETWEEN $first AND $last AND content = 'kept')
    -- A change that store format 1 recorded has one class, and does not say its subclass.
    SELECT * REPLACE (coalesce(classes, [class_key]) AS classes, coalesce(subclasses, [NULL]) AS subclasses)
    FROM side LEFT JOIN version USING (change_set_id, feature_key, is_old)
"""
_ALWAYS_KNOWN = ("feature_key", "class_key", "area_key", "osm_id", "geom")  # the last at least as a box


@dataclass(frozen=True, eq=False)
class Changes:
    """`sides` has a row for the state before each change of a feature, and one for the state after.

    Where the content of that state was not kept, its `kept` is NULL and only the keys and the box are known.
    """

    count: int
    problems_changed: bool
    unknown: str | None = None  # why the old state cannot be trusted
    sides: pa.Table | None = None  # None if there were too many to read; without any, it has only the keys
    first: int = 1  # change set
    # For members and inputs: a reading's columns in the rows that changed, or else why they are not known.
    rows_of: Callable[[Reading], pa.Table | str] = lambda reading: "its changes were not read"

    def read_by(self, edge: Edge) -> pa.Table:
        """The sides of those changes that touch something the edge reads."""
        sides = self.sides
        assert sides is not None
        if not len(sides):
            return sides
        wanted = ~to_numpy(sides["changed_columns"].is_valid()) | _touches(sides, edge)
        if edge.reads.classes is not None:
            wanted &= _has_any(sides["classes"], set(edge.reads.classes))
        if edge.upstream == AREAS:
            wanted &= to_numpy(sides["admin_level"].is_valid()) | to_numpy(sides["kept"].is_null())
        if edge.tagged:
            hits = (pc.is_in(sides[TAG_PREFIX + key], pa.array(values)) for key, values in edge.tagged)
            wanted &= np.logical_or.reduce([*map(to_numpy, (sides["kept"].is_null(), *hits))])
        return sides.filter(wanted)


def read_changes(
    db: Database, first: int, last: int, *, limit: float, keys: Iterable[str] = (), geometry: bool = True
) -> Changes:
    """Change sets `first` to `last`, with their sides unless over `limit` features changed.

    `keys` are the columns and `tag:KEY`s that the sides must have.
    """
    bounds = {"first": first, "last": last}
    recorded, reconstructed, count, problems = db.rows(_SUMMARY, bounds)[0]
    unknown = None
    if reconstructed is not None:
        unknown = f"change set {reconstructed} is a reconstruction"
    elif recorded < last - first + 1:
        unknown = "the record of a change set is missing"
    if not count:
        return Changes(count, problems, unknown, pa.table({"feature_key": arrays.NO_KEYS}), first)
    if count > limit:
        return Changes(count, problems, unknown, first=first)
    content = ["feature_key", "true AS kept", f"{'st_aswkb(geom)' if geometry else 'NULL::BLOB'} AS wkb"]
    for key in sorted({"admin_level", *keys}.difference(_ALWAYS_KNOWN)):
        value = f"tags[{literal(key.removeprefix(TAG_PREFIX))}]" if key.startswith(TAG_PREFIX) else key
        content.append(f"{value} AS {quoted(key)}")
    sides = db.arrow(_SIDES.format(content=", ".join(content)), bounds).combine_chunks()
    if sides["west"].null_count:
        unknown = unknown or "a change has no bounding box"
    elif (
        pc.sum(pc.or_(pc.invert(sides["is_old"]), sides["changed_columns"].is_null()), min_count=0).as_py()
        < count
    ):
        unknown = unknown or "the record of a change is missing"
    return Changes(count, problems, unknown, sides, first)


def lacks_values(sides: pa.Table, keys: Iterable[str]) -> bool:
    """Whether some side's value for one of `keys` went with content that was not kept."""
    return bool(sides["kept"].null_count) and not set(keys).issubset(_ALWAYS_KNOWN)


def by_class(sides: pa.Table, columns: Iterable[str] = ("class_key", "subclass")) -> pa.Table:
    """Each side once for each of its classes, with that class's values in `columns`."""
    offsets, classes = arrays.ragged(sides["classes"])
    values = {"class_key": classes, "subclass": arrays.ragged(sides["subclasses"])[1]}
    return arrays.with_columns(
        sides.take(arrays.owners_of(offsets)), **{name: values[name] for name in columns}
    )


def values_in(sides: pa.Table, columns: Sequence[str], *, by_any_class: bool) -> pa.Table:
    """The distinct values of some columns or `tag:KEY`s. Shapes come as WKB."""
    if "geom" in columns:
        return pa.table({"geom": pa.array(shapely.to_wkb(shapes_of(sides)), pa.binary())})
    if "osm_id" in columns:
        sides = arrays.with_columns(sides, osm_id=id_of(to_numpy(sides["feature_key"])))
    variants = [sides]
    if by_any_class:
        # The query may group by any of a feature's classes, as one over an all_NAME view does.
        # A join with fact_feature may also pair the first class with the subclass in another.
        variants += [by_class(sides), by_class(sides, ["class_key"]), by_class(sides, ["subclass"])]
    values = pa.concat_tables([each.select(columns) for each in variants])
    return values.group_by(values.column_names, use_threads=False).aggregate([])


def shapes_of(sides: pa.Table) -> Objects:
    """Each side's geometry, or its bounding box where that is all there is."""
    shapes: Objects = np.asarray(shapely.from_wkb(sides["wkb"].to_numpy()), dtype=object)
    lost = shapely.is_missing(shapes)
    corners = boxes_of(sides)[lost].reshape(-1, 2, 2)
    corners[:, 1] += 1e-9  # a box without width is no valid polygon
    shapes[lost] = shapely.box(*corners.reshape(-1, 4).T)
    return shapes


def _touches(sides: pa.Table, edge: Edge) -> Flags:
    """For modifications: whether a column or tag changed that the edge reads, or that its rule depends on."""
    reads = edge.reads
    if reads.columns is None or "snapshot_key" in reads.columns:
        if reads.tags is None or reads.columns is not None:
            return np.ones(len(sides), bool)
        columns = set(arrays.ragged(sides["changed_columns"])[1].unique().to_pylist())
    else:
        columns = {*reads.columns, *("geom" for column in reads.columns if column in GEOMETRY_COLUMNS)}
    if reads.tags is not None:
        columns.discard("tags")
    columns.update(edge.keys)
    if edge.rule in ("local", "halo"):
        columns.add("geom")
    columns.update(("class_key", "classes"))  # they decide which of the class views have the row
    if "subclass" in columns:
        columns.add("subclasses")  # where the all_NAME views take their `subclass` from
    if edge.upstream == AREAS:
        columns.add("admin_level")
    tags = {
        *(reads.tags or ()),
        *(key.removeprefix(TAG_PREFIX) for key in edge.keys if key.startswith(TAG_PREFIX)),
    }
    is_redacted: Flags = to_numpy(sides["changed_tags"].is_null()) & bool(tags)  # so any tag may have changed
    return _has_any(sides["changed_columns"], columns) | _has_any(sides["changed_tags"], tags) | is_redacted


def _has_any(lists: pa.ChunkedArray, wanted: set[str]) -> Flags:
    offsets, items = arrays.ragged(lists)
    hits = to_numpy(pc.is_in(items, pa.array(sorted(wanted), pa.string())))
    found = np.zeros(len(lists), bool)
    found[arrays.owners_of(offsets)[hits]] = True
    return found
