"""The rows of a tileset, which its layers' queries give, and how the changed ones are found.

The edges say which groups of rows a change may reach. Only those are computed again, and only those that
then differ from the file's record are drawn again.
"""

import html
import sqlite3
from collections import defaultdict
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline._util.world import view_of
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.features.probe import dropped_by
from osm_pipeline.inputs.tables import credits_for
from osm_pipeline.model.edges import Reads
from osm_pipeline.products.base import Built
from osm_pipeline.products.scope import MAX_FEATURES, MAX_TILES, Budget, Groups, InLayer, Step
from osm_pipeline.products.sea.bounds import bounds_of
from osm_pipeline.products.tiles import build, fills, grid, groups, mbtiles, metadata
from osm_pipeline.products.tiles.cut import Cut
from osm_pipeline.products.tiles.layer_rows import LayerRows, keys_of
from osm_pipeline.products.tiles.pack import PIECES
from osm_pipeline.products.tiles.splice import splice
from osm_pipeline.products.tiles.style import Layer, Style
from osm_pipeline.products.tiles.tile_file import Damaged, Stamp, TileFile
from osm_pipeline.products.tiles.tileset import Tileset
from osm_pipeline.products.tiles.workers import Workers
from osm_pipeline.products.tiles.writer import THREADS, NeedsFullBuild, TileWriter
from osm_pipeline.products.tracing import Tracer, Untraceable, fitted
from osm_pipeline.store.live import Store


class _Changed(NamedTuple):
    """Groups of one layer."""

    layer: int
    keys: Ints
    before: pa.Table  # their record
    rows: pa.Table


class QueryTiles(TileWriter):
    def __init__(self, store: Store, tileset: Tileset) -> None:
        super().__init__(store, tileset.name, settings := tileset.settings)
        layers = tuple(
            Layer(name, 0, {}, each.buffer, each.simplify)
            for name, each in settings.layers.items()
            if each.enabled
        )
        drawing = settings.buffer, float(settings.simplify), (), settings.max_tiles_per_feature
        self.style = Style(layers, settings.min_zoom, settings.max_zoom, *drawing, has_ids=False)
        self._tileset = tileset
        self._extent: grid.Bounds | None = None
        self._layers = {
            each.name: LayerRows(store, tileset, number) for number, each in enumerate(tileset.layers)
        }

    def resolve(self, step: Step, budget: Budget) -> Step:
        """Turns each layer's selections into groups, or into the whole layer if they cannot be followed."""
        tracer, resolved = Tracer(self.store, budget.members), []
        for each in step.selections:
            assert isinstance(each, InLayer)
            try:
                found = [*filter(len, map(tracer.groups_of, each.selections))]
            except Untraceable:
                found, each = [], InLayer(each.layer)
            if found or not each.selections:
                resolved.append(InLayer(each.layer, tuple(map(Groups, found))))
        return replace(step, selections=tuple(resolved))

    def count(self, step: Step) -> int:
        """All the tiles of the changed groups, although some may come out the same."""
        try:
            with mbtiles.opened(self.path) as file:
                self._tileset.prepare(self.store)
                is_drawn = step.change_set_id <= file.stamp().change_set_id
                changed = [*self._changed(file, step, even_if_alike=is_drawn)]
            cuts = [*build.cuts_of((each.rows for each in changed), self.style, Workers())]
            return len(arrays.distinct(_slots_of(changed, cuts, MAX_TILES) >> grid.LAYER_BITS))
        except (NeedsFullBuild, sqlite3.Error, Damaged) as error:
            if isinstance(error.__cause__, BadInput):  # the failed query has ended a dry run's transaction
                raise error.__cause__ from None
            return step.product_size

    def build(self, step: Step, fingerprint: str, progress: Progress) -> Built:
        built = super().build(step, fingerprint, progress)
        return replace(
            built,
            warning=" ".join(filter(None, [_dropped_needs(self._tileset, self.store.home), built.warning]))
            or None,
        )

    def refresh(self, step: Step, fingerprint: str, progress: Progress) -> Built:
        built = super().refresh(step, fingerprint, progress)
        if built.step.scope == "partial" and not built.step.size:
            return replace(built, step=replace(built.step, scope="skip", why="none of its tiles has changed"))
        return built

    def _all_rows(self) -> Generator[pa.Table, None, None]:
        """On a second cursor, which leaves the first free to store what comes of the rows."""
        with self.store.cursor() as db:
            if self.store.has_spatial_functions:
                from osm_pipeline.spatial.binding import add_macros

                add_macros(db)
            for layer in self._layers.values():
                yield from layer.all(db)

    def _note(self, file: TileFile, cut: Cut) -> None:
        super()._note(file, cut)
        file.write_groups(cut.groups)
        self._extent = metadata.box_around(self._extent, cut.extent)

    def _replace_rows(self, file: TileFile, step: Step) -> tuple[Ints, int]:
        with self.store.transaction():  # a failure then leaves no temporary table behind
            changed = [*self._changed(file, step, even_if_alike=step.redo)]
        cuts = [*build.cuts_of((each.rows for each in changed), self.style, Workers())]
        budget = Budget(self.store.home.settings.refresh, 0)
        slots = _slots_of(changed, cuts, 2 * len(self._layers) * budget.tiles(step.product_size))
        for each in changed:
            file.remove_groups(each.layer, each.keys)
        for cut in cuts:
            self._note(file, cut)
        pieces = fills.spelt_out(pa.concat_tables([PIECES.empty_table(), *(cut.pieces for cut in cuts)]))
        keys = {each.layer: each.keys for each in changed}
        with ThreadPoolExecutor(THREADS) as pool:
            return splice(file, self.style, slots, keys, pieces, Workers(pool, THREADS))

    def _changed(self, file: TileFile, step: Step, *, even_if_alike: bool) -> Iterator[_Changed]:
        total = 0
        for layer, keys, rows in self._computed(step):
            before = file.read_groups(layer.number, keys)
            if keys is None or not even_if_alike:
                keys = groups.changed_keys(before, rows)
                before, rows = (
                    each.filter(arrays.among(to_numpy(each["key"]), keys)) for each in (before, rows)
                )
            if (total := total + len(rows)) > MAX_FEATURES:
                raise NeedsFullBuild(f"a partial would cost more: over {MAX_FEATURES:,} rows changed")
            if len(before) or len(rows):
                yield _Changed(layer.number, keys, before, rows)

    def _computed(self, step: Step) -> Iterator[tuple[LayerRows, Ints | None, pa.Table]]:
        """For each layer, the keys of the groups that the step reaches, or None for all, and their rows."""
        wanted = {
            self._layers[each.layer]: [found.values for found in each.selections if isinstance(found, Groups)]
            for each in step.selections
            if isinstance(each, InLayer)
        }
        # Layers that read the changed features and nothing else share one copy of those.
        together, tracer = defaultdict(list), Tracer(self.store)
        for layer in filter(wanted.get, wanted):
            together[layer.query.keys if layer.query.is_by_feature else layer].append(layer)
        for layers in together.values():
            readings = {replace(one, reads=Reads()) for each in layers for one in each.query.readings}
            scope = Groups.of([table for each in layers for table in wanted[each]]).values
            with tracer.windows(readings, scope) as clauses:
                for layer in layers:
                    with suppress(Untraceable):  # then it is read whole, below
                        yield layer, *_within(layer, clauses, scope)
                        del wanted[layer]
        for layer in wanted:
            yield layer, None, _read(layer, "")

    def _metadata(self, file: TileFile, before: Stamp | None) -> tuple[dict[str, str], grid.Bounds | None]:
        """Until the next full build, the extent and the lists of attributes only grow."""
        known = metadata.fields_in(file.metadata()) if before else {}
        fields = {
            name: dict(sorted((known.get(name, {}) | each.fields).items()))
            for name, each in self._layers.items()
        }
        extent = metadata.box_around(self._extent, before.extent if before else None)
        place = bounds_of(self.store)
        credits = " | ".join(
            filter(None, [self._settings.attribution, *map(html.escape, credits_for(self.store, self.name))])
        )
        view = extent if place.is_empty else view_of(place)
        return metadata.entries(self.name, self.style, fields, extent, view, credits), extent


def _dropped_needs(tileset: Tileset, home: Home) -> str | None:
    layers = {name: each.needs for name, each in tileset.settings.layers.items() if each.enabled}
    needs = [(name, shape, tag) for name in layers for shape, tags in layers[name].items() for tag in tags]
    dropped = defaultdict(list)
    for name, shape, tag in compress(needs, dropped_by(mapping_of(home), [each[1:] for each in needs])):
        dropped[name].append(f"{tag} as a {shape}")
    found = "; ".join(
        f"{name} lacks {first}{f' and {len(more)} more' if more else ''}"
        for name, (first, *more) in dropped.items()
    )
    return f"The mapping drops what its layers need: {found}. Add classes that match." if found else None


def _read(layer: LayerRows, clauses: str) -> pa.Table:
    if (rows := layer.read(clauses, MAX_FEATURES)) is None:
        raise NeedsFullBuild(
            f"a partial would cost more: over {MAX_FEATURES:,} rows of {layer.query.name} would be compared"
        )
    return rows


def _within(layer: LayerRows, clauses: str, scope: pa.Table) -> tuple[Ints, pa.Table]:
    """Rows beyond the scope are computed from a part of their data, so they are dropped."""
    try:
        rows = _read(layer, clauses)
    except BadInput as error:
        raise NeedsFullBuild(f"the query of {layer.query.name} failed on a part of the data") from error
    keys = arrays.distinct(keys_of(fitted(scope.select(layer.query.keys), layer.key_types)))
    return keys, rows.filter(arrays.among(to_numpy(rows["key"]), keys))


def _slots_of(changed: list[_Changed], cuts: list[Cut], most: int) -> Ints:
    """Those in which these groups were drawn, or are to be."""
    records = [*(each.before for each in changed), *(cut.groups for cut in cuts)]
    places = [(arrays.NO_KEYS, arrays.NO_KEYS), *map(groups.places_of, records)]
    slots, levels = map(np.concatenate, zip(*places, strict=True))
    if (count := int((1 << 2 * levels).sum())) > min(most, 4 * MAX_TILES):
        raise NeedsFullBuild(f"a partial would cost more: the changed rows are drawn {count:,} times")
    return arrays.distinct(fills.slots_under(slots, levels)[1])
