"""The guards under `[[guards.watch]]`: on chosen features, tags, areas or mappers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline._util.plurals import counted
from osm_pipeline.config.guards import Watch
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.features.class_views import class_names
from osm_pipeline.features.row_differences import COMPARED, Differences
from osm_pipeline.features.tags import Tags
from osm_pipeline.ingest.writer import Change
from osm_pipeline.inputs.tables import zones_in
from osm_pipeline.model.edges import TAG_PREFIX
from osm_pipeline.model.keys import key_sql, label, parse_reference
from osm_pipeline.stewardship.guards.limits import Finding
from osm_pipeline.store.arrow_views import key_table

_CAUSED_BY = f"""
    SELECT feature_key FROM feature_change_cause
    WHERE change_set_id = ? AND {key_sql("cause_type", "cause_id")} IN (FROM edited)
"""
_LAST_OUTLINE = """
    SELECT arg_max(ST_AsWKB(geom), snapshot_key) FROM internal.superseded
    WHERE feature_key = ?
"""


class Watches:
    """Make it before the diff is written, since that may change the watched areas."""

    def __init__(self, change: Change) -> None:
        self._change, self._store = change, change.store
        self._watches = change.store.home.settings.guards.watch
        self._outlines = [self._outline_of(watch) if watch.areas else None for watch in self._watches]
        if self._watches:
            change.differences = []

    def findings(self) -> Iterator[Finding]:
        change = self._change
        for number, (watch, outline) in enumerate(zip(self._watches, self._outlines, strict=True)):
            if watch.classes and (unknown := sorted({*watch.classes} - {*class_names(self._store)})):
                fault, remedy = f"the mapping has no class {unknown[0]!r}", "Correct the name."
                raise invalid(self._store.home.settings_file, "guards.watch.classes", fault, remedy)
            keys = arrays.distinct(
                arrays.NO_KEYS, *(self._hit(watch, outline, each) for each in change.differences or ())
            )
            keys = keys[~arrays.among(keys, change.clipper.crossings.by_a_new_outline)]
            if watch.mappers and len(keys):
                keys = keys[arrays.among(keys, self._edited_by(watch.mappers, change.elements.authors))]
            if len(keys):
                name = watch.name or f"guards.watch[{number}]"
                what = f"the diff would change {counted(len(keys), 'feature')} under the guard {name}"
                action = watch.action or self._store.home.settings.guards.action
                yield Finding(name, action, what, keys.tolist(), is_watch=True)

    def _hit(self, watch: Watch, outline: shapely.Geometry | None, changed: Differences) -> Ints:
        if not len(changed.keys):
            return changed.keys
        wanted = _changed_so(watch, changed)
        if watch.features:
            wanted &= arrays.among(changed.keys, self._keys(watch.features, "features"))
        sides = (changed.old, changed.had_row), (changed.new, changed.has_row)
        keys = (
            changed.keys[rows][_fit(watch, outline, side.filter(rows))]
            for side, is_there in sides
            if (rows := wanted & is_there).any()
        )
        return arrays.distinct(arrays.NO_KEYS, *keys)

    def _edited_by(self, mappers: tuple[str, ...], authors: list[pa.Table]) -> Ints:
        """A version counts even if another mapper's replaced it within the diff, as it shaped that one."""
        theirs = (each["key"].filter(pc.is_in(each["mapper"], pa.array(mappers))) for each in authors)
        edited = key_table(arrays.distinct(arrays.NO_KEYS, *map(to_numpy, theirs)))
        rows = self._store.arrow(_CAUSED_BY, [self._change.draft.id], edited=edited)
        return arrays.distinct(to_numpy(rows["feature_key"]))

    def _outline_of(self, watch: Watch) -> shapely.Geometry:
        inputs = self._store.home.settings.inputs
        zones = [each for each in watch.areas if each.partition("/")[0] in inputs]
        keys = self._keys(tuple(each for each in watch.areas if each not in zones), "areas")
        rows = self._change.old_rows.read_keys("feature_key, ST_AsWKB(geom) AS wkb", keys)
        found = dict(zip(*rows.to_pydict().values(), strict=True))
        for key in keys.tolist():
            # A boundary that is broken for now goes on being watched.
            found[key] = found.get(key) or self._store.value(_LAST_OUTLINE, [key])
            if not found[key]:
                fault, remedy = f"{label(key)} is no feature of this store", "Choose one from dim_area."
                raise invalid(self._store.home.settings_file, "guards.watch.areas", fault, remedy)
        shapes = shapely.from_wkb([*found.values(), *(wkb for each in zones for wkb in self._zones(each))])
        outline = shapely.union_all(shapely.make_valid(shapes))
        shapely.prepare(outline)
        return outline

    def _zones(self, reference: str) -> list[bytes]:
        name, has_key, key = reference.partition("/")
        try:
            return zones_in(self._store, name, key if has_key else None)
        except BadInput as error:
            fault = error.cause[0].lower() + error.cause[1:]
            raise invalid(self._store.home.settings_file, "guards.watch.areas", fault, error.remedy) from None

    def _keys(self, references: tuple[str, ...], setting: str) -> Ints:
        try:
            return arrays.distinct(np.array([*map(parse_reference, references)], np.int64))
        except UsageError as error:
            file = self._store.home.settings_file
            raise invalid(file, f"guards.watch.{setting}", error.cause.rstrip("."), error.remedy) from None


def _changed_so(watch: Watch, changed: Differences) -> Flags:
    """A tag also changes when the feature that had it is deleted."""
    stays = changed.had_row & changed.has_row
    kinds = {
        "created": ~changed.had_row,
        "deleted": ~changed.has_row,
        "geometry": stays & changed.columns[:, COMPARED.index("geom")],
        "tags": stays & changed.columns[:, COMPARED.index("tags")],
    }
    found = np.zeros(len(stays), bool)
    for kind in watch.changes:
        if kind in kinds:
            found |= kinds[kind]
        else:
            old, new = (
                Tags(side["tags"]).get(kind.removeprefix(TAG_PREFIX)) for side in (changed.old, changed.new)
            )
            found |= changed.had_row & arrays.differs(old, new)
    return found


def _fit(watch: Watch, outline: shapely.Geometry | None, rows: pa.Table) -> Flags:
    fit, tags = np.ones(len(rows), bool), Tags(rows["tags"])
    for key, values in watch.tags.items():
        fit &= tags.fits({key: values})
    if watch.classes:
        fit &= [not set(watch.classes).isdisjoint(classes) for classes in rows["classes"].to_pylist()]
    if outline is not None:
        fit[fit] = shapely.intersects(outline, shapely.from_wkb(rows["geom"].filter(fit).to_numpy()))
    return fit
