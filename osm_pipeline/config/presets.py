"""Presets: folders of SQL and TOML that ship in the package, or that a user has copied into the home."""

from pathlib import Path

from msgspec.structs import replace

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
    """A product in the settings takes the place of a preset's that has its name."""
    products, edges = {}, []
    for name in dict.fromkeys(settings.presets):
        folder = preset_folder(home, name)
        preset = read_toml(folder / PRESET_FILE, Preset)
        for product, each in preset.products.items():
            place = {each.key: str(folder / getattr(each, each.key))} if each.file else {}
            products[product] = replace(each, **place)
        edges += [each for each in preset.edges if each.downstream not in settings.products]
    return replace(settings, products=products | settings.products, edges=(*settings.edges, *edges))
