"""What a refresh of the tiles must tell: the features that it left out, and the tiles that are too large."""

import numpy as np

from osm_pipeline.config.products import TileSettings
from osm_pipeline.model.keys import label
from osm_pipeline.products.tiles import grid, unpack
from osm_pipeline.products.tiles.cut import Omission
from osm_pipeline.products.tiles.mbtiles import TileFile

_EXAMPLES = 3


def warning_of(file: TileFile, omissions: list[Omission], settings: TileSettings) -> str | None:
    """Covers the features and the tiles that this refresh wrote."""
    sentences = [_left_out(omissions, settings), _too_large(file, settings)]
    if file.replaces_the_open_file:
        sentences.append(
            "A reader kept tiles.mbtiles locked, so a new file took its place. "
            "A program that still has the old one open must open it again."
        )
    return " ".join(filter(None, sentences)) or None


def _left_out(omissions: list[Omission], settings: TileSettings) -> str | None:
    if not (features := sorted(set(omissions))):
        return None
    more = f", and {len(features) - _EXAMPLES:,} more" if len(features) > _EXAMPLES else ""
    return (
        f"Features that would take over {settings.max_tiles_per_feature:,} tiles at one zoom were left out "
        f"there: {'; '.join(map(_fate, features[:_EXAMPLES]))}{more}. "
        "If they are mapped rightly, raise tiles.max_tiles_per_feature."
    )


def _fate(omission: Omission) -> str:
    fates = []
    if omission.outline_from is not None:
        fates.append(f"only an outline from zoom {omission.outline_from}")
    if omission.absent_from is not None:
        fates.append(f"not drawn from zoom {omission.absent_from}")
    return f"{label(omission.feature_key)} is {' and '.join(fates)}"


def _too_large(file: TileFile, settings: TileSettings) -> str | None:
    over = {tile: size for tile, size in file.written_sizes.items() if size > settings.max_tile_kb * 1000}
    if not over:
        return None
    tile = max(over, key=over.__getitem__)
    zoom, x, y = (int(axis[0]) for axis in grid.zxy(np.array([tile])))
    layers = unpack.layers_of(file.read([tile])[tile])
    return (
        f"Tiles over the budget of {settings.max_tile_kb:,} kB (tiles.max_tile_kb): {len(over):,}. "
        f"The largest is {zoom}/{x}/{y} with {over[tile] / 1000:,.0f} kB, and its largest layer is "
        f"{max(layers, key=lambda name: len(layers[name]))}. Raise that class's min_zoom in the mapping."
    )
