"""The folder that holds one store, with its settings, products and working files."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from osm_pipeline._util.object_storage import local_path
from osm_pipeline.config.presets import PRESET_FILE, preset_folder, with_presets
from osm_pipeline.config.products import DrawingSettings
from osm_pipeline.config.settings import Settings
from osm_pipeline.config.toml_file import read_toml
from osm_pipeline.errors import UsageError

VECTOR_TILES = "vector_tiles"
HOME_VARIABLE = "OSM_PIPELINE_HOME"
DAGSTER_URL_VARIABLE, MAP_URL_VARIABLE = "OSM_PIPELINE_DAGSTER_URL", "OSM_PIPELINE_MAP_URL"
STOP_FILE_VARIABLE = "OSM_PIPELINE_STOP_FILE"  # `up` makes that file when it begins to stop
# What DuckDB and SQLite keep beside a database.
_SIDE_FILES = (".wal", ".wal.checkpoint", ".wal.recovery", "-wal", "-shm", "-journal")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        """The home at `path`, else at $OSM_PIPELINE_HOME, else ./var."""
        given = path or os.environ.get(HOME_VARIABLE) or "var"
        return cls(local_path(given, "The home").expanduser().absolute())

    @cached_property
    def settings(self) -> Settings:
        """Read once: a long-lived process makes a new Home to see edits."""
        if not self.settings_file.exists():
            return Settings()
        return with_presets(self.path, read_toml(self.settings_file, Settings))

    def with_settings(self, settings: Settings) -> "Home":
        """In place of those in its file."""
        vars(home := Home(self.path))["settings"] = settings
        return home

    @property
    def dagster_url(self) -> str | None:
        """For links. Without a public URL, it is the local one that `up` has put into the environment."""
        return _link_root(self.settings.public_url.dagster, DAGSTER_URL_VARIABLE)

    @property
    def map_url(self) -> str | None:
        return _link_root(self.settings.public_url.map, MAP_URL_VARIABLE)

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
    def spare_file(self) -> Path:
        """The copy that was published before. It is hidden, so that no reader chooses it."""
        return self.path / "published" / ".spare"

    @property
    def tiles_file(self) -> Path:
        return self.path / "tiles.mbtiles"

    def tileset_file(self, name: str) -> Path:
        return self.tiles_file if name == VECTOR_TILES else self.path / f"{name}.mbtiles"

    def tile_settings(self, name: str) -> DrawingSettings:
        known = {VECTOR_TILES: self.settings.tiles, **self.settings.tilesets}
        if name not in known:
            raise UsageError(f"There is no tileset {name!r}.", f"Choose from {', '.join(known)}.")
        return known[name]

    @property
    def tile_files(self) -> list[Path]:
        """Also those of the tilesets that are switched off."""
        return [self.tiles_file, *map(self.tileset_file, self.settings.tilesets)]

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
    def dagster_name_file(self) -> Path:
        """The region's name in Dagster, if it has one. The map needs it for its links."""
        return self.path / "dagster-name.txt"

    @property
    def id_file(self) -> Path:
        """Tells Dagster this home from others of the same region. No backup has it."""
        return self.path / "home-id.txt"

    @property
    def hold_file(self) -> Path:
        return self.path / "hold.json"

    @property
    def alerts_file(self) -> Path:
        return self.path / "alerts.json"

    @property
    def removals_file(self) -> Path:
        """What `redact` and `forget` have removed. A restore leaves it in place."""
        return self.path / "removals.json"

    @property
    def delta_folder(self) -> Path:
        """What this home has written to Delta tables. No backup has it, since it tells two homes apart."""
        return self.path / "delta-positions"

    @property
    def restored_file(self) -> Path:
        """When it was restored. The home that was restored last may take its region over in Delta tables."""
        return self.delta_folder / "restored"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def recent_diffs(self) -> Path:
        return self.cache / "recent-diffs"

    @property
    def changeset_inbox(self) -> Path:
        return self.cache / "osm-changesets.sqlite"

    @property
    def backup_list_file(self) -> Path:
        """Where backups were written, so that a removal can say which of them still hold its text."""
        return self.path / "backup-places.json"

    @property
    def index(self) -> Path:
        """All of it is derived from the store, and is built again if it is missing."""
        return self.path / "index"

    @property
    def scratch(self) -> Path:
        """Belongs to whoever holds the writer's lock, and is emptied when the lock is taken."""
        return self.path / "scratch"

    @property
    def outgoing_folder(self) -> Path | None:
        if not (setting := self.settings.replication.folder):
            return None
        folder = local_path(setting, "The setting replication.folder")
        return real(self.path / os.path.expanduser(folder))  # noqa: PTH111

    @property
    def product_files(self) -> list[Path]:
        """The presets, and the SQL and Python files that they and the settings name."""
        presets = [preset_folder(self.path, name) / PRESET_FILE for name in self.settings.presets]
        files = [file for each in self.settings.products.values() for file in each.files.values()]
        files += (file for each in self.settings.tilesets.values() for file in each.files)
        return [*presets, *(self.path / file for file in files)]

    def input_files(self, name: str) -> list[Path]:
        """The input's own file, and then those that belong beside it, whether or not they exist."""
        given = local_path(self.settings.inputs[name].file, f"The setting inputs.{name}.file")
        file = self.path / os.path.expanduser(given)  # noqa: PTH111
        if file.suffix.lower() != ".shp":
            return [file, *([Path(f"{file}-wal")] if file.suffix.lower() == ".gpkg" else ())]
        case = str.upper if file.suffix.isupper() else str.lower
        return [file, *(file.with_suffix(case(each)) for each in (".shx", ".dbf", ".prj", ".cpg"))]

    @property
    def own_paths(self) -> list[Path]:
        """The files and folders that only the pipeline may write, whether or not they exist yet."""
        chosen = filter(None, (self.settings.mapping, self.settings.feed.cookie_file))
        databases = {each for file in (self.store_file, *self.tile_files) for each in (file, real(file))}
        return [
            *(Path(f"{file}{suffix}") for file in sorted(databases) for suffix in ("", *_SIDE_FILES)),
            self.published_file,
            self.published_file.parent,
            self.settings_file,
            self.state_file,
            self.credentials_file,
            self.pseudonym_file,
            self.hold_file,
            self.alerts_file,
            self.dagster_name_file,
            self.id_file,
            self.removals_file,
            self.backup_list_file,
            self.delta_folder,
            self.cache,
            self.index,
            self.scratch,
            *self.product_files,
            *(self.path / name for name in ("backups", "locks", "dagster", "wal", *chosen)),
        ]

    def owns(self, path: Path) -> bool:
        """Whether `path` is one of `own_paths` or lies in one, by any spelling or link."""
        own = self.own_paths
        # A write may follow a symbolic link, or replace it.
        places = (real(path), real(path.parent) / path.name) if path.name != ".." else (real(path),)
        if any(place.is_relative_to(real(each)) for place in places for each in own):
            return True
        if path.is_file() and path.stat().st_nlink > 1:
            own += [file for folder in own for file in folder.rglob("*")]
        identities = set(map(identity, own)) - {None}
        return any(identity(each) in identities for each in (places[0], *places[0].parents))


def _link_root(public_url: str | None, variable: str) -> str | None:
    return (public_url or os.environ.get(variable, "")).rstrip("/") or None


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not fail on a loop of links."""
    return Path(os.path.realpath(path))


def identity(path: Path) -> tuple[int, int] | None:
    """What all the names of one file have in common, or None if there is no such file."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_dev, stat.st_ino
