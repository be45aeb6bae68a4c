"""Writes a mapping into the store: `dim_class`, and a view with typed columns for each class."""

from osm_pipeline.features.mapping import VIEW_COLUMNS, Column, FeatureClass, Mapping
from osm_pipeline.store.database import Database, literal, quoted

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)"


def _measure(units: dict[str, float]) -> str:
    """A number with an optional unit. The first unit is the default."""
    pattern = literal(rf"^({_NUMBER}) *({'|'.join(units)})?$")
    factors = " ".join(f"WHEN {literal(unit)} THEN {factor}" for unit, factor in units.items())
    return (
        f"try_cast(regexp_extract($v, {pattern}, 1) AS DOUBLE)"
        f" * CASE regexp_extract($v, {pattern}, 2) {factors} ELSE 1 END"
    )


_FEET_AND_INCHES = literal(rf"""^(\d+)' *({_NUMBER})"$""")
_PARSERS = {
    "integer": r"try_cast(regexp_extract($v, '^[+-]?\d+$') AS BIGINT)",
    "number": f"try_cast(regexp_extract($v, '^{_NUMBER}$') AS DOUBLE)",
    "boolean": "CASE WHEN $v IN ('yes', 'true', '1') THEN true "
    "WHEN $v IN ('no', 'false', '0') THEN false END",
    "metres": "coalesce({}, {} * 0.3048 + {} * 0.0254)".format(
        _measure({"m": 1, "km": 1000, "cm": 0.01, "mi": 1609.344, "nmi": 1852, "ft": 0.3048, "'": 0.3048}),
        *(f"try_cast(regexp_extract($v, {_FEET_AND_INCHES}, {group}) AS DOUBLE)" for group in (1, 2)),
    ),
    "kmh": _measure({"km/h": 1, "kmh": 1, "kph": 1, "mph": 1.609344, "knots": 1.852}),
}


def install(db: Database, mapping: Mapping) -> None:
    for (view,) in db.rows("SELECT view_name FROM dim_class"):
        db.execute(f"DROP VIEW IF EXISTS {quoted(view)}")
    rows = ", ".join(
        f"('{each.name}', {position}, {list(each.geometry)}, {each.min_zoom}, '{each.view_name}')"
        for position, each in enumerate(mapping.classes, start=1)
    )
    db.execute(f"DELETE FROM dim_class; INSERT INTO dim_class VALUES {rows}")
    db.execute(";".join(map(_view, mapping.classes)))


def _view(feature_class: FeatureClass) -> str:
    columns = list(VIEW_COLUMNS)
    for name, given in feature_class.columns.items():
        column = given if isinstance(given, Column) else Column(tag=name, type=given)
        value = f"tags[{literal(column.tag)}]"
        parsed = value if column.type == "text" else _PARSERS[column.type].replace("$v", f"trim({value})")
        columns.append(f"{parsed} AS {quoted(name)}")
    return f"""CREATE VIEW {feature_class.view_name} AS
               SELECT {", ".join(columns)} FROM fact_feature WHERE class_key = '{feature_class.name}'"""
