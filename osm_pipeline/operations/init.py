"""Writes commented settings, a mapping and presets for a user to start from."""

import json
from collections.abc import Collection
from pathlib import Path

from osm_pipeline import config
from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.config.presets import shipped_folder
from osm_pipeline.features.mapping import DEFAULT_MAPPING

STARTING_SETTINGS = Path(config.__file__).with_name("starting_settings.toml")


def write_starting_files(home: Home, presets: Collection[str]) -> dict[Path, bool]:
    """Says of each file whether it was written. One that is already there stays as it is."""
    settings = STARTING_SETTINGS.read_text(encoding="utf-8")
    if presets:
        settings = settings.replace("#presets = []", f"presets = {json.dumps([*presets])}")
    contents = {
        home.path / "mapping.toml": DEFAULT_MAPPING.read_bytes(),
        home.settings_file: settings.encode(),
    }
    for name in presets:
        files = sorted(filter(Path.is_file, shipped_folder(name).iterdir()))
        contents |= {home.path / "presets" / name / file.name: file.read_bytes() for file in files}
    missing = {target: not target.exists() for target in contents}
    for target, content in contents.items():
        if missing[target]:
            with writing_in(target.parent), atomic_write(target) as temporary:
                temporary.write_bytes(content)
    return missing
