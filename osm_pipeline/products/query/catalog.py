"""The tables that a query may name, with what each of their columns is made of."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from osm_pipeline.features.mapping import VIEW_COLUMNS, FeatureClass
from osm_pipeline.model.edges import (
    ANY_OTHER,
    AREAS,
    FEATURES,
    GEOMETRY_COLUMNS,
    KEY_COLUMNS,
    MEMBERSHIP,
    PROBLEMS,
    RELATIONS,
    TAG_PREFIX,
    UNTRACKED,
)

FEATURE_COLUMNS = (
    *(
        "feature_key",
        "snapshot_key",
        "class_key",
        "subclass",
        "area_key",
        "osm_type",
        "osm_id",
        "osm_version",
    ),
    *("name", "geom", "area_m2", "length_m", "tags", "admin_level", *GEOMETRY_COLUMNS[1:]),
    *("classes", "subclasses"),
)
_FOLLOWED = (*KEY_COLUMNS, "osm_id", "geom", "tags")  # the columns whose old values a change can tell
_ISO_TAGS = tuple(TAG_PREFIX + key for key in ("ISO3166-2", "ISO3166-1", "ISO3166-1:alpha2"))


@dataclass(frozen=True)
class Column:
    made_of: tuple[str, ...] = ()  # the upstream's columns, or `tag:KEY`
    repeats: str | None = None  # the one of those that it equals, if changes can be followed through it


@dataclass(frozen=True)
class Table:
    name: str
    upstream: str
    columns: Mapping[str, Column] = field(default_factory=dict)
    is_open: bool = False  # it may have more columns, in any order
    classes: tuple[str, ...] | None = None
    known_by: frozenset[str] | None = None  # the only columns by which its changed rows are known
    written_with: tuple[str, ...] = ()  # the products whose refreshes change it too

    @property
    def upstreams(self) -> tuple[str, ...]:
        return self.upstream, *self.written_with

    def column(self, name: str) -> Column:
        return self.columns.get(name) or Column((name,), name)


class Catalog(dict[str, Table]):
    def __missing__(self, name: str) -> Table:
        return Table(name, ANY_OTHER, is_open=True, known_by=frozenset())


def plain_table(
    name: str, columns: Iterable[str] = (), *, is_open: bool = False, known_by: Iterable[str] | None = None
) -> Table:
    """An input, a product, or another table that is its own upstream."""
    own = {each.lower(): Column((each.lower(),), each.lower()) for each in columns}
    return Table(
        name, name, own, is_open or not own, known_by=None if known_by is None else frozenset(known_by)
    )


def store_catalog(classes: Iterable[FeatureClass]) -> Catalog:
    features = {name: Column((name,), name if name in _FOLLOWED else None) for name in FEATURE_COLUMNS}
    areas = {
        "area_key": features["feature_key"],
        "parent_key": features["area_key"],
        **{name: features[name] for name in ("name", "admin_level")},
        "iso_code": Column(_ISO_TAGS),
        **{name: features[name] for name in ("geom", "area_m2")},
    }
    ancestors = dict.fromkeys(("area_key", "ancestor_key", "depth"), Column())
    tables = [
        Table(FEATURES, FEATURES, features),
        Table(AREAS, AREAS, areas),
        Table("area_ancestor", AREAS, ancestors, known_by=frozenset()),
        Table("covering_area", "area_ranking", is_open=True, known_by=frozenset()),
        *(plain_table(name, known_by=()) for name in (PROBLEMS, *UNTRACKED)),
        *(plain_table(name, columns) for name, columns in MEMBERSHIP.items()),
        plain_table(RELATIONS, MEMBERSHIP[RELATIONS], known_by=["relation_id"]),
    ]
    for each in classes:
        columns = {name: features[name] for name in VIEW_COLUMNS}
        for name, typed in each.typed_columns.items():
            tag = TAG_PREFIX + typed.tag
            columns[name.lower()] = Column((tag,), tag if typed.type == "text" else None)
        columns |= {name: features[name] for name in GEOMETRY_COLUMNS if name not in columns}
        views = (each.view_name, f"all_{each.name}")
        tables += [Table(view, FEATURES, columns, classes=(each.name,)) for view in views]
    return Catalog({table.name: table for table in tables})
