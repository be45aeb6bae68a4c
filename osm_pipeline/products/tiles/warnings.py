"""What a refresh of the tiles must tell: the rows that it left out, and the tiles that are too large."""

from osm_pipeline.config.products import DrawingSettings
from osm_pipeline.model.keys import label
from osm_pipeline.products.tiles import grid, unpack
from osm_pipeline.products.tiles.cut import Omission
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.products.tiles.tile_file import TileFile

_EXAMPLES = 3


def warning_of(
    file: TileFile,
    file_name: str,
    name: str,
    omissions: list[Omission],
    style: Style,
    settings: DrawingSettings,
) -> str | None:
    """Covers the rows and the tiles that this refresh wrote."""
    section = "tiles" if style.has_ids else f"tilesets.{name}"
    sentences = [_left_out(omissions, style, section), _too_large(file, style, settings.max_tile_kb, section)]
    if file.replaces_the_open_file:
        sentences.append(
            f"A reader kept {file_name} locked, so a new file took its place. "
            "A program that still has the old one open must open it again."
        )
    return " ".join(filter(None, sentences)) or None


def _left_out(omissions: list[Omission], style: Style, section: str) -> str | None:
    if not (
        fates := [*dict.fromkeys(_fate(each, style) for each in sorted(omissions, key=lambda each: each.key))]
    ):
        return None
    more = f", and {len(fates) - _EXAMPLES:,} more" if len(fates) > _EXAMPLES else ""
    return (
        f"Features that would take over {style.max_tiles_per_feature:,} tiles at one zoom were left out "
        f"there: {'; '.join(fates[:_EXAMPLES])}{more}. "
        f"If they are mapped rightly, raise {section}.max_tiles_per_feature."
    )


def _fate(omission: Omission, style: Style) -> str:
    fates = []
    if omission.outline_from is not None:
        fates.append(f"only an outline from zoom {omission.outline_from}")
    if omission.absent_from is not None:
        fates.append(f"not drawn from zoom {omission.absent_from}")
    what = label(omission.key) if style.has_ids else f"a row of {style.names[omission.layer]}"
    return f"{what} is {' and '.join(fates)}"


def _too_large(file: TileFile, style: Style, most_kb: int, section: str) -> str | None:
    over = {tile: size for tile, size in file.written_sizes.items() if size > most_kb * 1000}
    if not over:
        return None
    tile = max(over, key=over.__getitem__)
    layers = unpack.layers_of(file.read([tile])[tile])
    remedy = (
        "Raise that class's min_zoom in the mapping." if style.has_ids else "Raise the min_zoom of its rows."
    )
    return (
        f"Tiles over the budget of {most_kb:,} kB ({section}.max_tile_kb): {len(over):,}. "
        f"The largest is {grid.label(tile)} with {over[tile] / 1000:,.0f} kB, and its largest layer is "
        f"{max(layers, key=lambda name: len(layers[name]))}. {remedy}"
    )
