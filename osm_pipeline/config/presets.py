"""Presets: folders of SQL and TOML that ship in the package, or that a user has copied into the home."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from osm_pipeline.config.products import Preset
from osm_pipeline.config.settings import Settings
from osm_pipeline.config.toml_file import read_toml
from osm_pipeline.errors import BadInput

SHIPPED = Path(__file__).parents[1] / "presets"
PRESET_FILE = "preset.toml"


def shipped_folder(name: str) -> Path:
    names = sorted(file.parent.name for file in SHIPPED.glob(f"*/{PRESET_FILE}"))
    if name not in names:
        raise BadInput(f"There is no preset {name!r}.", f"Choose from {', '.join(names)}.")
    return SHIPPED / name


def preset_folder(home: Path, name: str) -> Path:
    own = home / "presets" / name
    return own if (own / PRESET_FILE).exists() else shipped_folder(name)


def with_presets(home: Path, settings: Settings) -> Settings:
    """A product in the settings takes the place of a preset's that has its name. A tileset amends one."""
    products, tilesets, edges = {}, {}, []
    for name in dict.fromkeys(settings.presets):
        folder = preset_folder(home, name)
        preset = read_toml(folder / PRESET_FILE, Preset)
        for product, each in preset.products.items():
            places = {setting: str(folder / getattr(each, setting)) for setting in each.files}
            products[product] = replace(each, **places)
        for tileset, own in preset.tilesets.items():
            tilesets[tileset] = replace(
                own, views=_placed(own.views, folder), layers=_placed(own.layers, folder)
            )
        edges += [each for each in preset.edges if each.downstream not in settings.products]
    return replace(
        settings,
        products=products | settings.products,
        tilesets=_amended(tilesets, settings.tilesets),
        edges=(*settings.edges, *edges),
    )


def _placed(queries: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {
        name: replace(each, sql_file=each.sql_file and str(folder / each.sql_file))
        for name, each in queries.items()
    }


def _amended(shipped: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Sections by name, each with the user's values wherever those are not the defaults."""
    sections = shipped | own
    for name in shipped.keys() & own.keys():
        defaults = asdict(type(own[name])())
        given = {key: value for key, value in asdict(own[name]).items() if value != defaults[key]}
        for key in given.keys() & {"views", "layers"}:
            given[key] = _amended(getattr(shipped[name], key), given[key])
        if given.keys() & {"sql", "sql_file"}:
            given = {key: defaults[key] for key in defaults.keys() & {"sql", "sql_file", "needs"}} | given
        sections[name] = replace(shipped[name], **given)
    return sections
