"""Everything besides the rows that decides what a tile holds."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util.arrays import Floats, Ints, contiguous, to_numpy
from osm_pipeline.config.products import TileSettings
from osm_pipeline.features.mapping import OTHER_SUBCLASSES
from osm_pipeline.products.base import hash_of
from osm_pipeline.store.database import Database

EXTENT = 4096
ENCODER_VERSION = 1  # raise it when the same features would give other bytes


@dataclass(frozen=True)
class Layer:
    name: str
    min_zoom: int  # the lowest of any subclass
    min_zoom_by_subclass: dict[str, int]
    buffer: int | None = None  # these two take the place of the style's
    simplify: float | None = None

    def min_zoom_of(self, subclass: str | None) -> int:
        zooms = self.min_zoom_by_subclass
        return self.min_zoom if subclass is None else zooms.get(subclass, zooms[OTHER_SUBCLASSES])


@dataclass(frozen=True)
class Style:
    layers: tuple[Layer, ...]  # for `vector_tiles`, one for each class, shown or not
    min_zoom: int
    max_zoom: int
    buffer: int
    simplify: float
    tags: tuple[str, ...]
    max_tiles_per_feature: float
    geos: tuple[int, int, int] = shapely.geos_version  # another release may simplify or clip otherwise
    # Whether a piece's key is its id in the tile, and all that orders it. If not, the file records the keys.
    has_ids: bool = True

    @property
    def fingerprint(self) -> str:
        layers = [(layer.name, layer.min_zoom_by_subclass) for layer in self.layers]
        tags = [{"pattern": tag} if "*" in tag and tag != "*" else tag for tag in self.tags]
        drawing = (self.buffer, self.simplify, tags, self.max_tiles_per_feature)
        return hash_of(ENCODER_VERSION, layers, self.min_zoom, self.max_zoom, drawing, self.geos)

    @property
    def names(self) -> list[str]:
        return [layer.name for layer in self.layers]

    @property
    def buffers(self) -> Ints:
        return np.array(
            [self.buffer if each.buffer is None else each.buffer for each in self.layers], np.int64
        )

    @property
    def tolerances(self) -> Floats:
        return np.array(
            [self.simplify if each.simplify is None else each.simplify for each in self.layers], float
        )

    @property
    def shown_names(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.min_zoom <= self.max_zoom]

    @property
    def first_zooms(self) -> Ints:
        """For each layer, the first zoom that shows it. It may lie beyond `max_zoom`."""
        return np.array([max(layer.min_zoom, self.min_zoom) for layer in self.layers], np.int64)

    def first_zooms_of(self, layers: Ints, subclasses: pa.ChunkedArray) -> Ints:
        """The same for each feature, given its layer and its subclass there."""
        coded = contiguous(subclasses).dictionary_encode(null_encoding="encode")
        names = coded.dictionary.to_pylist()
        pairs, which = np.unique(layers.astype(np.int64) << 32 | to_numpy(coded.indices), return_inverse=True)
        zooms = [self.layers[pair >> 32].min_zoom_of(names[pair & 0xFFFFFFFF]) for pair in pairs.tolist()]
        return np.maximum(np.array(zooms, np.int64), self.min_zoom)[which]

    def at_zooms(self, first: int, last: int) -> "Style":
        return replace(self, min_zoom=first, max_zoom=last)


def class_layers(db: Database) -> tuple[Layer, ...]:
    layers = db.rows("SELECT class_key, min_zoom, min_zoom_by_subclass FROM dim_class ORDER BY position")
    return tuple(Layer(name, zoom, zooms or {OTHER_SUBCLASSES: zoom}) for name, zoom, zooms in layers)


def style_of(layers: tuple[Layer, ...], settings: TileSettings) -> Style:
    return Style(
        layers,
        settings.min_zoom,
        settings.max_zoom,
        settings.buffer,
        float(settings.simplify),
        settings.tags,
        settings.max_tiles_per_feature,
    )
