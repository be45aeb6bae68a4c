"""The part of `osm_pipeline.toml` that declares products and the edges that feed them."""

import re
from typing import Annotated

from msgspec import Meta

from osm_pipeline.config.toml_file import Section
from osm_pipeline.model.edges import Rule

TileZoom = Annotated[int, Meta(ge=0, le=18)]
Metres = Annotated[float, Meta(ge=0, le=1_000_000)]
Text = Annotated[str, Meta(pattern=r"\S")]
Names = tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$")], ...]


class TileSettings(Section, frozen=True):
    enabled: bool = True
    min_zoom: TileZoom = 0
    max_zoom: TileZoom = 14
    buffer: Annotated[int, Meta(ge=0, le=1024)] = 64  # a tile is 4096 units wide
    simplify: Annotated[float, Meta(ge=0, le=256)] = 2  # the tolerance, in units, below `max_zoom`
    tags: Names = ()  # tags to carry besides the name; "*" means all
    max_tiles_per_feature: Annotated[int, Meta(ge=100)] = 10_000  # at one zoom
    max_tile_kb: Annotated[int, Meta(gt=0)] = 500  # a larger tile is written, with a warning
    attribution: str = '<a href="https://www.openstreetmap.org/copyright">© OpenStreetMap contributors</a>'
    workers: Annotated[int, Meta(ge=0)] = 0  # local processes for a full build; 0 means one a core
    scheduler: str | None = None  # a Dask scheduler's address, to build there instead
    scheduler_wait_seconds: Annotated[float, Meta(gt=0)] = 60


class NeighbourSettings(Section, frozen=True):
    enabled: bool = True
    classes: Annotated[Names, Meta(min_length=1)] = ("building",)
    radius_m: Metres = 0


class StatisticsSettings(Section, frozen=True):
    enabled: bool = True
    ranking: bool = True
    split_at_borders: bool = False


class RefreshSettings(Section, frozen=True):
    """When a partial refresh gives way to a full one."""

    full_above_share: Annotated[float, Meta(ge=0, le=1)] = 0.5  # of all features
    partial_up_to: Annotated[int, Meta(ge=0)] = 2000  # features or tiles, whatever their share


class EdgeSettings(Section, frozen=True):
    """What `downstream` reads of `upstream`. A list that is left out means everything."""

    downstream: str
    upstream: str = "fact_feature"
    rule: Rule | None = None
    radius_m: Metres | None = None
    keys: Names = ()
    classes: Names | None = None
    columns: Names | None = None
    tags: Names | None = None


class QuerySettings(Section, frozen=True):
    """A user's own product."""

    sql: Text | None = None
    sql_file: Text | None = None
    python: Text | None = None
    description: str = ""
    enabled: bool = True

    def __post_init__(self) -> None:
        if sum(map(bool, (self.sql, self.sql_file, self.python))) != 1:
            raise ValueError("a product needs exactly one of `sql`, `sql_file` and `python`")
        if self.sql and re.fullmatch(r"\S+\.sql", self.sql):
            raise ValueError("`sql` holds the query itself, and `sql_file` names a file")
        if self.python and not re.fullmatch(r".+:\w+", self.python):
            raise ValueError('`python` is written as "FILE.py:FUNCTION" or "MODULE:FUNCTION"')

    @property
    def key(self) -> str:
        """The setting that defines it."""
        return "sql" if self.sql else "sql_file" if self.sql_file else "python"

    @property
    def file(self) -> str | None:
        source = (self.python or "").rpartition(":")[0]
        return source if source.endswith(".py") else self.sql_file


class ProductSettings(Section, frozen=True):
    tiles: TileSettings = TileSettings()
    neighbours: NeighbourSettings = NeighbourSettings()
    statistics: StatisticsSettings = StatisticsSettings()
    refresh: RefreshSettings = RefreshSettings()
    products: dict[str, QuerySettings] = {}  # noqa: RUF012 (msgspec copies an empty default)
    edges: tuple[EdgeSettings, ...] = ()
