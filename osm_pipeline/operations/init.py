"""Writes commented settings and a mapping for a user to start from."""

from pathlib import Path

from osm_pipeline import config
from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.features.mapping import DEFAULT_MAPPING

STARTING_SETTINGS = Path(config.__file__).with_name("starting_settings.toml")


def write_starting_files(home: Home) -> dict[Path, bool]:
    """Says of each file whether it was written. One that is already there stays as it is."""
    templates = {home.path / "mapping.toml": DEFAULT_MAPPING, home.settings_file: STARTING_SETTINGS}
    missing = {target: not target.exists() for target in templates}
    for target, template in templates.items():
        if missing[target]:
            with writing_in(home.path), atomic_write(target) as temporary:
                temporary.write_bytes(template.read_bytes())
    return missing
