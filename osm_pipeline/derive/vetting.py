"""Faults in a product's declaration that only the store can show. A full build looks for them."""

from osm_pipeline.derive import standing, tables
from osm_pipeline.derive.declarations import Graph, Product
from osm_pipeline.derive.dependencies import missing_edges
from osm_pipeline.derive.survey import Survey
from osm_pipeline.store.database import quoted
from osm_pipeline.store.live import Store
from osm_pipeline.toml_file import invalid


def check_name(store: Store, product: Product) -> None:
    ours = store.value(
        "SELECT definition IS NOT NULL FROM internal.watermark WHERE product = ?", [product.name]
    )
    if not product.built_in and not ours and standing.exists(store, product.name):
        fault = "the store already has a table or view of that name"
        raise invalid(store.home.settings_file, f"products.{product.name}", fault, "Choose another name.")


def check_classes(survey: Survey, product: Product) -> None:
    """A misspelt class would make the planner skip for ever."""
    known = [layer.name for layer in survey.style.layers]
    for edge in survey.graph.edges_into(product.name):
        if unknown := [name for name in edge.reads.classes or () if name not in known]:
            key = "neighbours.classes" if product.kind == "neighbours" else f"edges into {product.name}"
            fault = f"the mapping has no class {unknown[0]!r}"
            raise invalid(survey.store.home.settings_file, key, fault, f"Choose from {', '.join(known)}.")


def check_upstreams(store: Store, graph: Graph, product: Product) -> None:
    """Without an edge, nothing would refresh the product when that table changes."""
    if product.built_in or not (missing := missing_edges(store, graph, product)):
        return
    upstream, table = min(missing.items())
    fault = f"it reads {table}, but has no edge from {'it' if table == upstream else upstream}"
    remedy = f'Add one under [[edges]], with upstream = "{upstream}". The rule "global" is always safe.'
    raise invalid(store.home.settings_file, f"products.{product.name}.sql", fault, remedy)


def check_keys(store: Store, graph: Graph, product: Product) -> None:
    """Fails the first build, not the first partial refresh, if rows cannot be selected as the rules ask."""
    columns = {column.lower() for column in tables.columns_of(store, quoted(product.name))}
    for edge in graph.edges_into(product.name):
        needed = ("feature_key",) if edge.rule in ("local", "halo") else edge.key_columns
        if missing := [column for column in needed if column.lower() not in columns]:
            fault = f"its {edge.rule} edge from {edge.upstream} needs a column {missing[0]}"
            remedy = "Select that column, or change the rule."
            raise invalid(store.home.settings_file, f"products.{product.name}.sql", fault, remedy)
