"""The folder that holds one store, with its settings, products and working files."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from osm_pipeline.settings import Settings
from osm_pipeline.toml_file import read_toml

HOME_VARIABLE = "OSM_PIPELINE_HOME"


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        """The home at `path`, else at $OSM_PIPELINE_HOME, else ./var."""
        return cls(Path(path or os.environ.get(HOME_VARIABLE) or "var").expanduser().absolute())

    @cached_property
    def settings(self) -> Settings:
        """Read once: a long-lived process makes a new Home to see edits."""
        return read_toml(self.settings_file, Settings) if self.settings_file.exists() else Settings()

    @property
    def settings_file(self) -> Path:
        return self.path / "osm_pipeline.toml"

    @property
    def store_file(self) -> Path:
        return self.path / "osm.duckdb"

    @property
    def published_file(self) -> Path:
        return self.path / "published" / "osm.duckdb"

    @property
    def tiles_file(self) -> Path:
        return self.path / "tiles.mbtiles"

    @property
    def state_file(self) -> Path:
        return self.path / "state.json"

    @property
    def credentials_file(self) -> Path:
        return self.path / "credentials.json"

    @property
    def pseudonym_file(self) -> Path:
        return self.path / "pseudonym.key"

    @property
    def hold_file(self) -> Path:
        return self.path / "hold.json"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def scratch(self) -> Path:
        """Belongs to whoever holds the writer's lock, and is emptied when the lock is taken."""
        return self.path / "scratch"
