"""The part of `osm_pipeline.toml` that declares products and the edges that feed them."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from osm_pipeline.config.toml_file import Section
from osm_pipeline.model.edges import Rule

TileZoom = Annotated[int, Meta(ge=0, le=18)]
Metres = Annotated[float, Meta(ge=0, le=1_000_000)]
Text = Annotated[str, Meta(pattern=r"\S")]
Names = tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$")], ...]


Buffer = Annotated[int, Meta(ge=0, le=1024)]
Tolerance = Annotated[float, Meta(ge=0, le=256)]
Tag = Annotated[str, Meta(pattern=r"^[^=]+=.+$")]


class DrawingSettings(Section, frozen=True):
    enabled: Annotated[bool, "Whether the tiles are built."] = True
    min_zoom: Annotated[TileZoom, "The lowest zoom."] = 0
    max_zoom: Annotated[TileZoom, "The highest zoom."] = 14
    buffer: Annotated[Buffer, "How many units are drawn beyond each edge of a tile."] = 64
    simplify: Annotated[
        Tolerance, "The tolerance, in units, by which shapes are simplified below `max_zoom`."
    ] = 2
    max_tile_kb: Annotated[
        int, Meta(gt=0), "A larger tile is written whole, with a warning that names its largest layer."
    ] = 500
    attribution: Annotated[str, "The credit that a map shows."] = (
        '<a href="https://www.openstreetmap.org/copyright">© OpenStreetMap contributors</a>'
    )


class TileSettings(DrawingSettings, frozen=True):
    """The product `vector_tiles`. A tile is 4096 units wide. The last three settings serve all tilesets."""

    tags: Annotated[
        Names,
        "Tags to carry besides the name. `*` stands for any text, as in `name:*`. Tags called `subclass` or "
        "`feature_key` are left out.",
    ] = ()
    max_tiles_per_feature: Annotated[
        int,
        Meta(ge=100),
        "A feature that would take more tiles at one zoom is left out from that zoom on. At zoom 14, the "
        "default allows a polygon of some 25,000 km² in central Europe.",
    ] = 10_000
    workers: Annotated[
        int,
        Meta(ge=0),
        "The processes for a full build. 0 means one for each core, or none for a small store.",
    ] = 0
    scheduler: Annotated[str | None, "The address of a Dask scheduler, to build there instead."] = None
    scheduler_wait_seconds: Annotated[
        float, Meta(gt=0), "How long to wait for that scheduler, and for a worker while it has none."
    ] = 60


class ViewSettings(Section, frozen=True):
    """A query that the tileset's layers, and its later views, can read by this name."""

    sql: Annotated[Text | None, "A single SELECT."] = None
    sql_file: Annotated[Text | None, "A file with that query."] = None

    def __post_init__(self) -> None:
        if self.sql and self.sql_file:
            raise ValueError("it takes either `sql` or `sql_file`")
        if self.sql and re.fullmatch(r"\S+\.sql", self.sql):
            raise ValueError("`sql` holds the query itself, and `sql_file` names a file")


class LayerSettings(ViewSettings, frozen=True):
    """A layer, which draws each row of its query."""

    enabled: Annotated[bool, "Whether it is drawn."] = True
    buffer: Annotated[Buffer | None, "It takes the place of the tileset's."] = None
    simplify: Annotated[Tolerance | None, "It takes the place of the tileset's."] = None
    needs: Annotated[
        dict[Literal["point", "line", "polygon"], tuple[Tag, ...]],
        'Tags that the mapping must keep, by shape, as in `{ line = ["highway=path"] }`, or a build warns.',
    ] = {}  # noqa: RUF012


class TilesetSettings(DrawingSettings, frozen=True):
    """Vector tiles from your own queries, in the file `NAME.mbtiles`."""

    max_tiles_per_feature: Annotated[
        int, Meta(ge=100), "A row that would take more tiles at one zoom is left out from that zoom on."
    ] = 1_000_000
    description: Annotated[str, "What Dagster shows for the asset."] = ""
    views: dict[str, ViewSettings] = {}  # noqa: RUF012
    layers: dict[Annotated[str, Meta(pattern=r"^[^\x00]+$")], LayerSettings] = {}  # noqa: RUF012

    @property
    def files(self) -> list[str]:
        return [each.sql_file for each in (*self.views.values(), *self.layers.values()) if each.sql_file]


class SeaSettings(Section, frozen=True):
    """The product `sea_polygon`."""

    enabled: Annotated[
        bool | None,
        "Whether it is built. Unset, it is if `vector_tiles` is, or if one of your queries names it.",
    ] = None
    input: Annotated[Text | None, "An input with water polygons, to be used in place of the coastlines."] = (
        None
    )


class NeighbourSettings(Section, frozen=True):
    """The product `feature_neighbours`."""

    enabled: Annotated[bool, "Whether it is built."] = True
    classes: Annotated[
        Names, Meta(min_length=1), "The polygons whose `class_key` is one of these get a row."
    ] = ("building",)
    radius_m: Annotated[
        Metres, "Polygons within this distance are neighbours. With 0, they must touch or overlap."
    ] = 0


class StatisticsSettings(Section, frozen=True):
    """The statistics by area."""

    enabled: Annotated[bool, "Whether `area_stats` is built."] = True
    ranking: Annotated[bool, "Whether `area_ranking` is built."] = True
    split_at_borders: Annotated[
        bool, "Whether `feature_in_area` is built, in which lengths and areas are cut at borders."
    ] = False


class RefreshSettings(Section, frozen=True):
    """When a partial refresh gives way to a full one, or is checked against it."""

    full_above_share: Annotated[
        float,
        Meta(ge=0, le=1),
        "A product is rebuilt in full if a partial refresh would cover more than this share of all features.",
    ] = 0.5
    partial_up_to: Annotated[
        int, Meta(ge=0), "A refresh of up to this many features or tiles stays partial, whatever its share."
    ] = 2000
    audit_share: Annotated[
        float,
        Meta(ge=0, le=100),
        "The time for comparing Python and trusted products with a rebuild, as a share of refresh time.",
    ] = 0.05


class EdgeSettings(Section, frozen=True):
    """What `downstream` reads of `upstream`. A list that is left out means everything."""

    downstream: Annotated[str, "The product that reads."]
    upstream: Annotated[
        str,
        "The table that it reads. For `local` and `halo`, a way in `way_node` lies where its feature does.",
    ] = "fact_feature"
    rule: Annotated[
        Rule | None,
        "How far a change reaches. Without a rule, the product is rebuilt after every change set.",
    ] = None
    radius_m: Annotated[Metres | None, "For `halo`, the distance that a change reaches."] = None
    keys: Annotated[
        Names,
        "For `keyed`, the columns that make a group. Those of a feature are `feature_key`, `area_key`, "
        "`class_key`, `subclass`, `name`, `osm_type`, `admin_level` and `tag:KEY`.",
    ] = ()
    classes: Annotated[
        Names | None, "A change counts only if the feature had or has one of these classes."
    ] = None
    columns: Annotated[
        Names | None,
        "A change counts only if the feature came or went, or one of these columns changed. The `keys` "
        "always count, and for `local` and `halo` so does the geometry.",
    ] = None
    tags: Annotated[
        Names | None, "A change of one of these tags counts too. It takes the place of the column `tags`."
    ] = None
    trust: Annotated[
        bool, "You vouch for a rule that the query does not show to be wide enough. The product is audited."
    ] = False


class QuerySettings(Section, frozen=True):
    """A product of your own. It needs exactly one of `sql`, `sql_file` and `python`."""

    sql: Annotated[Text | None, "A single SELECT."] = None
    sql_file: Annotated[Text | None, "A file with that query."] = None
    python: Annotated[Text | None, "A function, as `FILE.py:FUNCTION` or `MODULE:FUNCTION`."] = None
    description: Annotated[str, "What Dagster shows for the asset."] = ""
    enabled: Annotated[bool, "Whether it is built."] = True
    history: Annotated[bool, "Whether `product_history` records when each row came and went, and why."] = (
        False
    )
    key: Annotated[
        Text | tuple[Text, ...],
        "For its history, the columns that tell its rows apart. A check's is `feature_key` unless set.",
    ] = ()
    check: Annotated[
        bool, "Whether each row is a finding in `quality_finding`. It needs `feature_key`, and has history."
    ] = False
    inside_only: Annotated[
        bool, "For a check: a row that reaches beyond the edge of the extract or the region is no finding."
    ] = False
    same_fault: Annotated[
        Text | tuple[Text, ...],
        "For a check: rows that agree in these columns are parts of one fault, so a further one is not new.",
    ] = ()
    same_within_m: Annotated[
        Metres, "For a check: how far a fault may move when it is redrawn, and still keep its finding."
    ] = 10
    keep_open: Annotated[
        Text | None,
        "For a check: a function, named as for `python`, that keeps open what the query has dropped.",
    ] = None

    def __post_init__(self) -> None:
        if self.history and not (self.key or self.check):
            raise ValueError("`history` needs a `key`, the column that tells the rows apart")
        if self.key and not (self.history or self.check):
            raise ValueError("`key` has no use without `history = true`")
        for name in "inside_only", "same_fault", "keep_open":
            if getattr(self, name) and not self.check:
                raise ValueError(f"`{name}` has no use without `check = true`")
        if sum(map(bool, (self.sql, self.sql_file, self.python))) != 1:
            raise ValueError("a product needs exactly one of `sql`, `sql_file` and `python`")
        if self.sql and re.fullmatch(r"\S+\.sql", self.sql):
            raise ValueError("`sql` holds the query itself, and `sql_file` names a file")
        for name in "python", "keep_open":
            if (place := getattr(self, name)) and not re.fullmatch(r".+:\w+", place):
                raise ValueError(f'`{name}` is written as "FILE.py:FUNCTION" or "MODULE:FUNCTION"')

    @property
    def history_key(self) -> tuple[str, ...]:
        """Empty if it has no history."""
        return _columns(self.key or ("feature_key",) * self.check)

    @property
    def fault_columns(self) -> tuple[str, ...]:
        return _columns(self.same_fault)

    @property
    def defined_by(self) -> str:
        """The setting that defines it."""
        return "sql" if self.sql else "sql_file" if self.sql_file else "python"

    @property
    def files(self) -> dict[str, str]:
        """Those that it names, by their settings."""
        files = {name: (getattr(self, name) or "").rpartition(":")[0] for name in ("python", "keep_open")}
        files = {name: file for name, file in files.items() if file.endswith(".py")}
        return files | ({"sql_file": self.sql_file} if self.sql_file else {})


def _columns(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str.lower, [given] if isinstance(given, str) else given)))


class InputSettings(Section, frozen=True):
    """A file of your own, which becomes a table of this name."""

    file: Annotated[Text, "A CSV, Parquet, GeoParquet, GeoJSON, GeoPackage or Shapefile."]
    key: Annotated[
        Text | None, "The column that tells its rows apart. Without one, it changes as a whole."
    ] = None
    attribution: Annotated[str, "The credit that exports of it, and of products that read it, carry."] = ""
    layer: Annotated[Text | None, "Which layer to read, if the file has several."] = None
    crs: Annotated[Text | None, "Its coordinate system, such as `EPSG:25831`, if the file does not say."] = (
        None
    )


class Preset(Section, frozen=True):
    """The file preset.toml, which has the same sections as the settings."""

    products: dict[str, QuerySettings] = {}  # noqa: RUF012
    tilesets: dict[str, TilesetSettings] = {}  # noqa: RUF012
    edges: tuple[EdgeSettings, ...] = ()


class ProductSettings(Section, frozen=True):
    tiles: TileSettings = TileSettings()
    tilesets: dict[str, TilesetSettings] = {}  # noqa: RUF012
    sea: SeaSettings = SeaSettings()
    neighbours: NeighbourSettings = NeighbourSettings()
    statistics: StatisticsSettings = StatisticsSettings()
    refresh: RefreshSettings = RefreshSettings()
    inputs: dict[str, InputSettings] = {}  # noqa: RUF012
    products: dict[str, QuerySettings] = {}  # noqa: RUF012 (msgspec copies an empty default)
    edges: tuple[EdgeSettings, ...] = ()
