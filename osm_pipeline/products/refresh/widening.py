"""Holds a declared edge against what the product needs, and widens one that falls short."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from osm_pipeline.model.edges import AREAS, FEATURES, GEOMETRY_COLUMNS, TAG_PREFIX, Edge, Reads
from osm_pipeline.products.base import Product
from osm_pipeline.products.query.analysis import Analysis

# Any edge counts a change of these, or they never change.
_ALWAYS = ("feature_key", "osm_type", "osm_id", "class_key", "classes")
_FROM_THE_SHAPE = (*GEOMETRY_COLUMNS, "area_m2", "length_m")
_FROM_THE_TAGS = ("name", "subclass", "subclasses", "admin_level")


class _Gap(NamedTuple):
    cause: str
    is_certain: bool = True  # or else the edge merely cannot be shown to be wide enough


def edges_of_query(
    product: str, analysis: Analysis, declared: tuple[Edge, ...]
) -> tuple[tuple[str, ...], list[Edge]]:
    """The columns by which its rows are found, and its edges."""
    wished = [tuple(map(str.lower, each.key_columns)) for each in declared if each.key_columns]
    keys = analysis.best_keys(wished)
    derived = analysis.edges(product, keys)
    if analysis.doubt and declared and all(each.trust for each in declared):
        derived = {name: edge for name, edge in derived.items() if edge.reason != analysis.doubt}
    edges = []
    for edge in declared:
        best, own = derived.pop(edge.upstream, None), tuple(map(str.lower, edge.key_columns))
        if best and edge.rule:
            edge = widened(edge, analysis.edges(product, own)[edge.upstream] if own else best, best)
            # The other edges may lead through this table, and they rely on its changes by their own keys.
            # And only a feature is sure to lie where the rows with its key do.
            is_by_place = edge.rule != "keyed" and edge.upstream not in (FEATURES, AREAS)
            if own and (own != keys or is_by_place) and not (edge.is_summary or edge.trust):
                edge = replace(edge, readings=best.readings)
        elif missing := [each for each in own if each not in analysis.columns and not analysis.is_open]:
            edge = replace(edge, rule="global", radius_m=None, keys=(), origin="widened")
            edge = replace(edge, widened_because=_explained(_Gap(f"it has no column {missing[0]}"), edge))
        edges.append(edge)
    return keys, [*edges, *derived.values()]


def widened(declared: Edge, needed: Edge, instead: Edge) -> Edge:
    """`needed` goes by the declared edge's keys, and `instead` takes its place if its rule is too narrow."""
    if gap := _first(_gaps_in_rule(declared, needed), declared):
        return replace(instead, origin="widened", widened_because=_explained(gap, instead))
    return with_reads_of(needed, declared)


def with_reads_of(needed: Edge, declared: Edge) -> Edge:
    """It keeps the rule."""
    if not (gap := _first(_gaps_in_reads(declared, needed), declared)):
        return declared
    edge = replace(declared, reads=declared.reads | needed.reads, origin="widened")
    return replace(edge, widened_because=_explained(gap, edge))


def _first(gaps: Iterator[_Gap], declared: Edge) -> _Gap | None:
    """Trust excuses those that are not certain."""
    return next((each for each in gaps if each.is_certain or not declared.trust), None)


def _explained(gap: _Gap, edge: Edge) -> str:
    now = "Any change of what it reads now rebuilds it in full. " if edge.rule == "global" else ""
    vouch = "" if gap.is_certain else ", or add `trust = true` if you are sure of it"
    return f"{gap.cause}. {now}Correct the edge or remove it{vouch}."


def _gaps_in_rule(declared: Edge, needed: Edge) -> Iterator[_Gap]:
    if declared.rule in ("global", None):
        return
    if needed.rule == "global":
        reason = needed.reason or "any row may depend on any change"
        yield _Gap(
            reason, is_certain=not needed.readings or reason == f"it has no column {declared.key_columns[0]}"
        )
    elif needed.rule in ("local", "halo"):
        radius = needed.radius_m or 0
        if declared.rule == "keyed" or (declared.radius_m or 0) < radius:
            yield _Gap(
                f"a row depends on what {f'lies within {radius:g} m of' if radius else 'touches'} its feature"
            )
        elif any(getattr(step, "by_box", False) for each in needed.readings for step in each.route):
            yield _Gap("it compares boxes or shapes that it makes, which may reach beyond a feature", False)
    elif any(each.route for each in needed.readings):
        yield _Gap(needed.reason or "it computes its keys", is_certain=False)
    else:
        keys = {*(declared.keys or declared.key_columns)}
        for columns in [each.columns for each in needed.readings] or [needed.keys]:
            if not keys <= {*columns}:
                yield _Gap(f"its rows go by {', '.join(columns)}, and not by {', '.join(sorted(keys))}")


def _gaps_in_reads(declared: Edge, needed: Edge) -> Iterator[_Gap]:
    ours, theirs = declared.reads, needed.reads
    if ours.classes is not None:
        if theirs.classes is None:
            yield _Gap("it may read features of any class", is_certain=False)
        yield from (
            _Gap(f"it reads the class {each}") for each in theirs.classes or () if each not in ours.classes
        )
    if "snapshot_key" in (ours.columns or ()):
        return
    if ours.columns is not None:
        if theirs.columns is None:
            yield _Gap("it may read any column", is_certain=False)
        counted = _counted_columns(declared)
        yield from (
            _Gap(f"it reads the column {each}") for each in theirs.columns or () if each not in counted
        )
    if not ours.has_all_tags:
        if theirs.has_all_tags:
            yield _Gap("it may read any tag", is_certain=False)
        tags = {
            *(ours.tags or ()),
            *(key.removeprefix(TAG_PREFIX) for key in declared.keys if key.startswith(TAG_PREFIX)),
        }
        yield from (_Gap(f"it reads the tag {each}") for each in theirs.tags or () if each not in tags)


def _counted_columns(edge: Edge) -> set[str]:
    """Those that cannot change without the edge noticing. The tags are judged apart."""
    reads: Reads = edge.reads
    columns = {*(reads.columns or ()), *edge.keys, *_ALWAYS, "tags"}
    if edge.rule in ("local", "halo") or columns.intersection(GEOMETRY_COLUMNS):
        columns.update(_FROM_THE_SHAPE)
    columns.update(_FROM_THE_TAGS if reads.has_all_tags else ["subclasses"] if "subclass" in columns else ())
    return columns | ({"admin_level"} if edge.upstream == "dim_area" else set())


def with_observed(product: Product, observed: list[Edge]) -> Product:
    """For Python, whose rules can only be audited. What it has read shows, though."""
    seen = {edge.upstream: edge for edge in observed}
    edges = [
        with_reads_of(seen.pop(each.upstream), each) if each.upstream in seen else each
        for each in product.edges
    ]
    for edge in seen.values():
        is_an_omission = product.edges and not edge.file
        cause = "the function reads it without an edge. Any change of it now rebuilds it. Declare the edge."
        edges.append(replace(edge, origin="widened", widened_because=cause) if is_an_omission else edge)
    unknown = Edge(FEATURES, product.name, "global", origin="derived", reason="it is not known what it reads")
    return replace(product, edges=tuple(edges or [unknown]))
