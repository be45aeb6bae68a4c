"""Fills an empty store's element tables with what a region needs of an extract."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline._util.world import within_the_world
from osm_pipeline.errors import BadInput
from osm_pipeline.features import geometry
from osm_pipeline.features.classify import POLYGON
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.features.node_paths import Paths
from osm_pipeline.ingest.staging import Staged, refuse_if_empty, stage, stage_batches
from osm_pipeline.model.keys import NODE, RELATION, WAY, label, parse_reference, type_of
from osm_pipeline.region import selection
from osm_pipeline.region.coverage import near_as_covered
from osm_pipeline.region.footprints import Footprints
from osm_pipeline.region.request import RegionRequest
from osm_pipeline.region.spooled_extract import SpooledExtract
from osm_pipeline.region.unknowns import NOTHING_UNKNOWN
from osm_pipeline.region.zones import Zones, save_zones
from osm_pipeline.sources.files.extract import Extract, read_batches
from osm_pipeline.sources.files.xml_extract import Batch
from osm_pipeline.store.elements.tables import ElementTables, run_of
from osm_pipeline.store.live import Store, scratch_store

log = logging.getLogger(__name__)

_BATCH_ELEMENTS = 65_536
_MOST_UNCOVERED = 0.01  # of the region's area, as a header's box is rounded
_NEXT_DOOR = 0.999  # an extract may also have its neighbours' boundaries
_ANOTHER_EXTRACT = (
    "Load an extract that covers all of the region, and check that longitudes come before latitudes."
)


def stage_extract(
    store: Store, extract: Extract, request: RegionRequest | None, progress: Progress
) -> Staged:
    """Fills an empty store with the extract's elements, or with those that the region needs."""
    with store.transaction():
        return (
            _stage_region(store, extract, request, progress) if request else stage(store, extract, progress)
        )


@contextmanager
def staged_in_scratch(
    tables: ElementTables,
    covered: pa.Table,
    extract: Extract,
    request: RegionRequest | None,
    progress: Progress,
) -> Iterator[tuple[Store, Staged]]:
    """The same in a scratch store, with all that the corrections over the `covered` elements need."""
    if request:
        request = replace(request, corrected=tables.current(to_numpy(covered["key"])))
    with scratch_store(tables.store, "staged.duckdb") as scratch:
        yield scratch, stage_extract(scratch, extract, request, progress)


def _stage_region(store: Store, extract: Extract, request: RegionRequest, progress: Progress) -> Staged:
    """A rough cut by boxes goes into a scratch store first, where the exact one can use the row builder."""
    home, limits = store.home, store.home.settings.limits
    if request.outline and not request.is_from_a_relation:
        _check_against_the_header(extract, request.outline)
    with scratch_store(store, "rough-cut.duckdb") as rough:
        with TemporaryDirectory(dir=home.scratch) as folder, rough.transaction():
            batches = read_batches(extract, limits, progress)
            spooled = SpooledExtract(
                extract, request.later.over(batches) if request.later else batches, Path(folder)
            )
            progress("Finding the region", 0, None)
            refuse_if_empty(extract, spooled.elements)
            zones = (
                _zones(request, request.outline)
                if request.outline
                else _round_the_relation(extract, spooled, request)
            )
            stage_batches(rough, extract, spooled.batches(spooled.keys_for(zones, request.corrected)))
        tables = ElementTables(rough)
        if request.relation:
            zones = _zones(request, _outline_of(tables, request.relation, extract))
        if request.is_from_a_relation:
            is_there = spooled.box_of_relation(parse_reference(zones.source)) is not None
            _check_against_the_header(extract, zones.outline, has_the_boundary=is_there)
        _check_against_the_nodes(extract, spooled, zones)
        box, added = _shape_of(*(extract.box or spooled.extent.box)), arrays.NO_KEYS
        if request.later:  # whose diffs may come from all over the world
            box, added = box if extract.box else zones.near, request.later.added()
        zones = near_as_covered(zones, box, spooled.ways, added)
        as_corrected = tables.as_now(run_of(request.corrected))
        zones = selection.with_the_areas_of_features(as_corrected, zones, mapping_of(home), limits)
        keys = selection.needed_keys(tables, zones, NOTHING_UNKNOWN, limits.relation_depth, request.corrected)
        staged = stage_batches(store, extract, _in_file_order(tables, keys))
    save_zones(store, replace(zones, holds_all_areas=bool(arrays.among(spooled.boundaries(), keys).all())))
    return Staged(
        staged.elements, spooled.extent, spooled.timestamp, max(0, spooled.elements - staged.elements)
    )


def _zones(request: RegionRequest, outline: BaseGeometry, margin: float = 1) -> Zones:
    assert request.source and request.buffer_km is not None
    if request.zones:
        return replace(request.zones, holds_all_areas=False)
    return Zones.around(request.source, request.buffer_km * margin, outline)


def _round_the_relation(extract: Extract, spooled: SpooledExtract, request: RegionRequest) -> Zones:
    """Zones that hold those of the relation's outline."""
    assert request.relation
    box = spooled.box_of_relation(request.relation)
    if box is None:
        raise BadInput(
            f"The region {label(request.relation)} is not in {extract.file.origin}.",
            "Check the id on openstreetmap.org, and that the extract covers it.",
        )
    if np.isnan(box).any():
        raise _no_outline(request.relation, extract, "none of its ways is there")
    west, south, east, north = box
    # In degrees, for what rounding and simplifying add to the zones of the real outline.
    margin = max(0.02, max(east - west, north - south) / 200)
    return _zones(request, within_the_world(shapely.box(west, south, east, north).buffer(margin)), 1.1)


def _outline_of(tables: ElementTables, key: int, extract: Extract) -> BaseGeometry:
    relation = Footprints.of_keys(tables, np.array([key]), 0)
    if relation.shapes.tolist() != [POLYGON]:
        raise BadInput(
            f"{label(key)} cannot be a region, as its type is neither boundary nor multipolygon.",
            "Give the relation of an area, such as a town's boundary.",
        )
    if missing := len(arrays.distinct(relation.missing[0])):
        raise _no_outline(key, extract, f"{missing:,} of its ways and nodes are not there")
    parts = relation.parts_of(np.ones(1, bool))
    offsets, ids = arrays.ragged(tables.fetch_refs(parts[type_of(parts) == WAY])["refs"])
    located, records = tables.locate(to_numpy(ids))
    ways = Paths(offsets, np.ascontiguousarray(records[:, :2]), located)
    outline: BaseGeometry | None = geometry.multipolygons(
        ways, np.arange(len(ways)), np.array([0, len(ways)])
    )[0][0]
    if outline is None:
        raise _no_outline(key, extract, "its rings are open, cross or enclose nothing")
    return outline


def _no_outline(key: int, extract: Extract, why: str) -> BadInput:
    return BadInput(
        f"The region {label(key)} cannot be built from {extract.file.origin}: {why}.",
        "Load a larger or a newer extract, or give the outline as a .geojson or .poly file.",
    )


def _check_against_the_header(
    extract: Extract, outline: BaseGeometry, *, has_the_boundary: bool = False
) -> None:
    """A boundary's sea often lies beyond the box, so an extract that has the boundary is believed."""
    if not extract.box or (share := _share_beyond(outline, *extract.box)) <= _MOST_UNCOVERED:
        return
    origin = extract.file.origin
    beyond = f"{share:.0%} of that lies outside {_text(*extract.box)}, the box in the extract's header."
    if not has_the_boundary or share > _NEXT_DOOR:
        raise BadInput(f"{origin} does not cover the region: {beyond}", _ANOTHER_EXTRACT)
    log.warning(f"Warning: {origin} has the region's boundary, but {beyond} Features there may be missing.")


def _check_against_the_nodes(extract: Extract, spooled: SpooledExtract, zones: Zones) -> None:
    """Without a box in the header, the nodes are the only sign of what the extract covers."""
    origin, box = extract.file.origin, spooled.extent.box
    if not spooled.has_anything_in(zones.buffer):
        where = f"all of its nodes lie within {_text(*box)}" if np.isfinite(box).all() else "it has no nodes"
        raise BadInput(
            f"{origin} does not cover the region: it has nothing in or near "
            f"{_text(*zones.outline.bounds)}, and {where}.",
            _ANOTHER_EXTRACT,
        )
    if not extract.box and (share := _share_beyond(zones.outline, *box)) > 0.5:
        log.warning(
            f"Warning: {origin} may not cover the region: {share:.0%} of that lies beyond all of its nodes."
        )


def _share_beyond(outline: BaseGeometry, *box: float) -> float:
    covered = _shape_of(*box)
    return 0 if covered.covers(outline.envelope) else float((outline - covered).area / outline.area)


def _shape_of(west: float, south: float, east: float, north: float) -> BaseGeometry:
    margin = 1e-7  # so that a single node has an area
    return within_the_world(
        shapely.box(west - margin, south - margin, east + margin + 360 * (west > east), north + margin)
    )


def _text(*sides: float) -> str:
    return ",".join(f"{side:.4f}" for side in sides)


def _in_file_order(tables: ElementTables, keys: Ints) -> Iterator[Batch]:
    for kind in (NODE, WAY, RELATION):
        chosen = keys[type_of(keys) == kind]
        for start in range(0, len(chosen), _BATCH_ELEMENTS):
            elements = tables.current(chosen[start : start + _BATCH_ELEMENTS])
            yield Batch(elements.filter(elements["visible"]), None)
