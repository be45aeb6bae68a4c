"""Builds the graph of products from the settings, and refuses one that cannot work."""

import difflib
import re
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from osm_pipeline.derive import statistics
from osm_pipeline.derive.declarations import (
    AREAS,
    FEATURES,
    PROBLEMS,
    TAG_PREFIX,
    Column,
    Edge,
    Graph,
    Product,
    Reads,
)
from osm_pipeline.home import Home
from osm_pipeline.product_settings import EdgeSettings, ProductSettings
from osm_pipeline.toml_file import invalid

TILES, NEIGHBOURS = "vector_tiles", "feature_neighbours"
BUILT_IN = (TILES, NEIGHBOURS, statistics.STATS.name, statistics.RANKING.name)

# Nothing records which rows of these changed, so every change set counts as changing all of them.
UNTRACKED = (
    *("way_node", "relation_member", "osm_relation", "dim_class"),
    *("change_set", "feature_change", "feature_change_cause", "feature_history"),
)
SOURCES = (FEATURES, AREAS, PROBLEMS, *UNTRACKED)
KEY_COLUMNS = ("feature_key", "area_key", "class_key", "subclass", "name", "osm_type", "admin_level")
GEOMETRY_COLUMNS = ("geom", "west", "south", "east", "north", "point_lon", "point_lat")
_COLUMNS = (
    *KEY_COLUMNS,
    *GEOMETRY_COLUMNS,
    *("snapshot_key", "osm_id", "osm_version", "area_m2", "length_m", "tags", "classes", "subclasses"),
)
_OTHER_ASSETS = ("osm_diff", "change_set_lineage", "reconciliation_report")


def graph_of(home: Home) -> Graph:
    """The products that are switched on, and their edges. Raises BadInput, naming the file and the key."""
    settings = home.settings
    _check_products(home)
    built_in = list(_built_in(settings))
    products = {product.name: product for product, _ in built_in}
    edges = {(edge.upstream, edge.downstream): edge for _, into in built_in for edge in into}
    for name, query in settings.products.items():
        if query.enabled:
            description = query.description or "A query from osm_pipeline.toml."
            products[name] = Product(name, "query", description, sql=query.sql, built_in=False)

    declared = set()
    for index, entry in enumerate(settings.edges):
        ends = (entry.upstream, entry.downstream)
        for key, fault, remedy in _edge_faults(entry, settings, products, repeated=ends in declared):
            raise invalid(home.settings_file, f"edges[{index}].{key}", fault, remedy)
        declared.add(ends)
        if entry.downstream in products:
            reads = Reads(entry.classes, entry.columns, entry.tags)
            edges[ends] = Edge(*ends, entry.rule, entry.radius_m, entry.keys, reads)
    for name in sorted(products.keys() - {downstream for _, downstream in edges}):
        edges[FEATURES, name] = Edge(FEATURES, name, None)

    parents = {name: [up for up, down in edges if down == name and up in products] for name in products}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        fault = f"they form a cycle, {' → '.join(error.args[1])}"
        raise invalid(home.settings_file, "edges", fault, "Remove one of those edges.") from None
    return Graph(tuple(products[name] for name in order), tuple(edges.values()))


def _built_in(settings: ProductSettings) -> Iterator[tuple[Product, tuple[Edge, ...]]]:
    tiles, near = settings.tiles, settings.neighbours
    if tiles.enabled:
        description = f"Vector tiles in tiles.mbtiles, zooms {tiles.min_zoom} to {tiles.max_zoom}."
        reads = Reads(None, ("geom", "class_key", "subclass", "name"), tiles.tags)
        if "*" in tiles.tags:
            reads = Reads(None, ("geom", "class_key", "subclass", "name", "tags"))
        yield Product(TILES, "tiles", description), (Edge(FEATURES, TILES, "local", reads=reads),)
    if near.enabled:
        description = f"For each polygon of the chosen classes, those within {near.radius_m:g} m of it."
        columns = (
            Column("feature_key", "BIGINT", "The polygon"),
            Column("neighbours", "BIGINT[]", "The keys of its neighbours, sorted"),
        )
        recipe = (near.classes, float(near.radius_m))
        edge = Edge(FEATURES, NEIGHBOURS, "halo", float(near.radius_m), reads=Reads(near.classes, ("geom",)))
        yield Product(NEIGHBOURS, "neighbours", description, columns, recipe=recipe), (edge,)
    if settings.statistics.enabled:
        yield statistics.STATS, (statistics.STATS_EDGE,)
        if settings.statistics.ranking:
            yield statistics.RANKING, statistics.RANKING_EDGES


def _check_products(home: Home) -> None:
    tiles = home.settings.tiles
    if tiles.min_zoom > tiles.max_zoom:
        raise invalid(home.settings_file, "tiles.min_zoom", "it is above tiles.max_zoom", "Lower it.")
    for name in home.settings.products:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            remedy = "Use lower-case letters, digits and underscores, starting with a letter."
            raise invalid(home.settings_file, f"products.{name}", "that cannot name a table", remedy)
        if name in (*BUILT_IN, *SOURCES, *_OTHER_ASSETS):
            raise invalid(home.settings_file, f"products.{name}", "that name is taken", "Choose another.")


def _edge_faults(
    entry: EdgeSettings, settings: ProductSettings, active: Collection[str], *, repeated: bool
) -> Iterator[tuple[str, str, str]]:
    """The key, the fault and the remedy for each thing wrong with an edge."""
    products = (*BUILT_IN, *settings.products)
    tables = [name for name in (*SOURCES, *products) if name != TILES]
    if entry.downstream not in products:
        yield "downstream", f"there is no product {entry.downstream!r}", _choose(entry.downstream, products)
    if entry.upstream not in tables:
        yield "upstream", f"{entry.upstream!r} is no table to derive from", _choose(entry.upstream, tables)
    if entry.downstream in active and entry.upstream not in (*SOURCES, *active):
        yield "upstream", f"{entry.upstream} is switched off", f"Switch it on, or {entry.downstream} off."
    if repeated:
        yield "downstream", "this edge is declared twice", "Merge the two."
    if entry.downstream == TILES and (entry.upstream != FEATURES or entry.rule in ("halo", "keyed")):
        yield "rule", "tiles take only a local or global edge from fact_feature", "Change or remove the edge."
    if (entry.rule == "halo") != (entry.radius_m is not None):
        yield "radius_m", "a halo edge needs it, and no other takes it", "Add or remove it."
    if (entry.rule == "keyed") != bool(entry.keys):
        yield "keys", "a keyed edge needs them, and no other takes them", "Add or remove them."
    if len({key.removeprefix(TAG_PREFIX).lower() for key in entry.keys}) < len(entry.keys):
        yield "keys", "two of them name the same column", "Remove one."
    if entry.upstream in (PROBLEMS, *UNTRACKED) and entry.rule not in ("global", None):
        yield "rule", f"changes to {entry.upstream} are not recorded by row", 'Use rule = "global".'
    if entry.upstream not in (FEATURES, AREAS):
        for key in ("classes", "columns", "tags"):
            if getattr(entry, key) is not None:
                yield key, "only an edge from fact_feature or dim_area takes it", "Remove it."
        return
    for column in entry.columns or ():
        if column not in _COLUMNS:
            yield "columns", f"fact_feature has no column {column!r}", _choose(column, _COLUMNS)
    if entry.upstream == AREAS and entry.rule == "keyed":
        yield "rule", "an edge from dim_area cannot be keyed", "Use another rule, or key fact_feature."
    for key in entry.keys:
        if key not in KEY_COLUMNS and not re.fullmatch(f"{TAG_PREFIX}.+", key):
            yield "keys", f"{key!r} cannot key a group", _choose(key, (*KEY_COLUMNS, f"{TAG_PREFIX}KEY"))


def _choose(word: str, choices: Collection[str]) -> str:
    near = difflib.get_close_matches(word, choices, 1)
    return f"Did you mean `{near[0]}`?" if near else f"Choose from {', '.join(choices)}."
