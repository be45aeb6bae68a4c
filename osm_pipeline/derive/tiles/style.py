"""Everything besides the features that decides what a tile holds."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from osm_pipeline.arrays import Ints
from osm_pipeline.derive.declarations import fingerprint
from osm_pipeline.product_settings import TileSettings
from osm_pipeline.store.database import Database

EXTENT = 4096
ENCODER_VERSION = 1  # raise it when the same features would give other bytes


@dataclass(frozen=True)
class Layer:
    name: str
    min_zoom: int


@dataclass(frozen=True)
class Style:
    layers: tuple[Layer, ...]  # one for each class, shown or not
    min_zoom: int
    max_zoom: int
    buffer: int
    simplify: float
    tags: tuple[str, ...]
    geos: tuple[int, int, int] = shapely.geos_version  # another release may simplify or clip otherwise

    @property
    def fingerprint(self) -> str:
        return fingerprint(ENCODER_VERSION, self)

    @property
    def names(self) -> list[str]:
        return [layer.name for layer in self.layers]

    @property
    def first_zooms(self) -> Ints:
        """For each layer, the first zoom that shows it. It may lie beyond `max_zoom`."""
        return np.array([max(layer.min_zoom, self.min_zoom) for layer in self.layers], np.int64)

    def at_zooms(self, first: int, last: int) -> "Style":
        return replace(self, min_zoom=first, max_zoom=last)


def style_of(db: Database, settings: TileSettings) -> Style:
    layers = db.rows("SELECT class_key, min_zoom FROM dim_class ORDER BY position")
    return Style(
        tuple(Layer(*layer) for layer in layers),
        settings.min_zoom,
        settings.max_zoom,
        settings.buffer,
        float(settings.simplify),
        settings.tags,
    )
