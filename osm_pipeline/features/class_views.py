"""The mapping as the store has it: a pair of views for each class, and the record of what built the rows."""

from itertools import count

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import (
    BUILDER_VERSION,
    DEFAULT_MAPPING,
    VIEW_COLUMNS,
    Column,
    FeatureClass,
    Mapping,
    mapping_of,
    read_mapping,
)
from osm_pipeline.model.edges import GEOMETRY_COLUMNS
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store
from osm_pipeline.store.schema import set_metadata

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)"
_FOOT, _INCH = 0.3048, 0.0254
_FEET, _INCHES = ("ft", "feet", "foot", "'", "′", "’"), ("in", "inch", "inches", '"', "''", "″", "”")
_METRES = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **{"km": 1000, "cm": 0.01, "mm": 0.001, "mi": 1609.344, "nmi": 1852},
    **dict.fromkeys(_FEET, _FOOT),
    **dict.fromkeys(_INCHES, _INCH),
}
_KMH = {"km/h": 1, "kmh": 1, "kph": 1, "mph": 1.609344, "knots": 1.852}
# A comma is a decimal mark unless it could separate thousands, as in 1,200.
_DECIMAL_COMMA = r"^([+-]?\d+),(\d{1,2}|\d{4,})(\D*)$"
_BELOW_ONE = r"^([+-]?0),(\d{3})(\D*)$"


def _cleaned(value: str) -> str:
    """SQL for the value in lower case, with a decimal point in place of a decimal comma."""
    cleaned = f"lower({value})"
    for pattern in (_DECIMAL_COMMA, _BELOW_ONE):
        cleaned = rf"regexp_replace({cleaned}, '{pattern}', '\1.\2\3')"
    return cleaned


def _measure(value: str, units: dict[str, float]) -> str:
    """SQL for a number with an optional unit."""
    pattern = literal(rf"^({_NUMBER}) *({'|'.join(units)})?$")
    factors = " ".join(f"WHEN {literal(unit)} THEN {factor}" for unit, factor in units.items())
    return (
        f"try_cast(regexp_extract({value}, {pattern}, 1) AS DOUBLE)"
        f" * CASE regexp_extract({value}, {pattern}, 2) {factors} ELSE 1 END"
    )


def _feet_and_inches(value: str) -> str:
    pattern = literal(rf"^(\d+) *(?:{'|'.join(_FEET)}) *(\d+\.?\d*) *(?:{'|'.join(_INCHES)})?$")
    feet, inches = (f"try_cast(regexp_extract({value}, {pattern}, {group}) AS DOUBLE)" for group in (1, 2))
    return f"round({feet} * {_FOOT} + {inches} * {_INCH}, 6)"


def _parsed(column: Column) -> str:
    """SQL for the column's value, which is NULL where the tag does not parse."""
    text = f"tags[{literal(column.tag)}]"
    value = f"trim({text})"
    number = _cleaned(value)
    direction = (
        f"CASE WHEN {value} IN ('yes', 'true', '1') THEN 1 WHEN {value} IN ('-1', 'reverse') THEN -1 "
        f"WHEN {value} IN ('no', 'false', '0') THEN 0 END"
    )
    return {
        "text": text,
        "integer": rf"try_cast(regexp_extract({value}, '^[+-]?\d+$') AS BIGINT)",
        "number": f"try_cast(regexp_extract({number}, '^{_NUMBER}$') AS DOUBLE)",
        "boolean": f"({direction}) <> 0",
        "direction": direction,
        "metres": f"coalesce({_measure(number, _METRES)}, {_feet_and_inches(number)})",
        "kmh": _measure(number, _KMH),
    }[column.type]


def class_names(db: Database) -> list[str]:
    """The classes that the stored features were built with, in the mapping's order."""
    return [name for (name,) in db.rows("SELECT class_key FROM dim_class ORDER BY position")]


def _install_views(db: Database, mapping: Mapping) -> None:
    views = {name for (name,) in db.rows("SELECT view_name FROM duckdb_views() WHERE NOT internal")}
    for name in class_names(db):
        for view in views & {f"class_{name}", f"all_{name}"}:
            db.execute(f"DROP VIEW {view}")
    db.execute("DELETE FROM dim_class")
    db.execute(f"INSERT INTO dim_class VALUES {', '.join(map(_row, mapping.classes, count(1)))}")
    names = {name for each in mapping.classes for name in (each.view_name, f"all_{each.name}")}
    if taken := sorted(
        names.intersection(name for (name,) in db.rows("SELECT table_name FROM duckdb_tables()"))
    ):
        raise BadInput(
            f"The mapping needs the name {taken[0]} for a view, and a product has it.",
            "Rename that product and run `osm-pipeline refresh`, or rename the class.",
        )
    statements = []
    for each in mapping.classes:
        statements.append(_view(each.view_name, each, "subclass", f"class_key = '{each.name}'"))
        subclass = f"subclasses[list_position(classes, '{each.name}')] AS subclass"
        fits = f"list_contains(fact_feature.classes, '{each.name}')"
        statements.append(_view(f"all_{each.name}", each, subclass, fits))
    db.execute(";".join(statements))


def _row(feature_class: FeatureClass, position: int) -> str:
    zooms = feature_class.min_zoom_by_subclass
    by_subclass = ", ".join(f"{literal(subclass)}: {zoom}" for subclass, zoom in zooms.items())
    return (
        f"('{feature_class.name}', {position}, {list(feature_class.geometry)}, {min(zooms.values())}, "
        f"'{feature_class.view_name}', MAP {{{by_subclass}}})"
    )


def _view(name: str, feature_class: FeatureClass, subclass: str, condition: str) -> str:
    columns = [subclass if column == "subclass" else column for column in VIEW_COLUMNS]
    columns += [
        f"{_parsed(typed)} AS {quoted(column)}" for column, typed in feature_class.typed_columns.items()
    ]
    # These go last, and yield to a typed column of the same name.
    typed = {column.lower() for column in feature_class.typed_columns}
    columns += [column for column in GEOMETRY_COLUMNS if column not in (*VIEW_COLUMNS, *typed)]
    return f"CREATE VIEW {name} AS SELECT {', '.join(columns)} FROM fact_feature WHERE {condition}"


def mapping_in_force(store: Store) -> Mapping:
    """The configured mapping. Raises BadInput if the user has changed it and not yet reclassified."""
    mapping = mapping_of(store.home)
    if not has_mapping(store, mapping):
        raise BadInput(
            "The mapping has changed since the features were built.",
            "Run `osm-pipeline reclassify` to rebuild the features from the stored elements, "
            "or put the old mapping back.",
        )
    return mapping


def has_mapping(store: Store, mapping: Mapping) -> bool:
    return bool(store.value("SELECT mapping_fingerprint FROM internal.store") == mapping.fingerprint)


def install_mapping(store: Store, mapping: Mapping) -> None:
    """Creates the mapping's views, and records what the rows are built by."""
    _install_views(store, mapping)
    set_metadata(
        store,
        mapping_fingerprint=mapping.fingerprint,
        mapping_is_built_in=mapping.fingerprint == read_mapping(DEFAULT_MAPPING).fingerprint,
        builder_version=BUILDER_VERSION,
        max_way_nodes=store.home.settings.limits.way_nodes,
        max_relation_depth=store.home.settings.limits.relation_depth,
    )
