"""Reads an input's file into an Arrow table, with its shapes in longitude and latitude as WKB in `geom`."""

import json
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util.arrays import Objects
from osm_pipeline._util.processes import allow_pandas
from osm_pipeline.config.products import InputSettings
from osm_pipeline.errors import BadInput
from osm_pipeline.inputs.csv_file import read_csv

# GDAL is held to the format that the name says, since others can point to further files or servers.
_DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG", ".shp": "ESRI Shapefile"}
_STARTS = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_DEGREES = "OGC:CRS84"
_AGAIN = "Save or copy the file again."

Contents = tuple[pa.Table, Objects | None, Any]  # the columns, the shapes and their coordinate system


def read_input(file: Path, origin: Path, settings: InputSettings) -> pa.Table:
    """`file` is a copy of `origin`, which messages name."""
    suffix = origin.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        table, shapes, crs = *read_csv(file, origin, bool(settings.crs)), None
    elif suffix in (".parquet", ".geoparquet"):
        table, shapes, crs = _read_parquet(file, origin)
    elif suffix in _DRIVERS:
        table, shapes, crs = _read_with_gdal(file, origin, settings)
    else:
        raise BadInput(
            f"{origin} is of no kind that an input can be.",
            "Give a file that ends in .csv, .parquet, .geojson, .gpkg or .shp.",
        )
    names = [*table.column_names, *["geom"] * (shapes is not None)]
    if twice := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise BadInput(f"{origin} has two columns called {twice[0]}.", "Rename one of them.")
    if shapes is None:
        return table.replace_schema_metadata()
    wkb = shapely.to_wkb(_in_degrees(shapes, settings.crs or crs, origin), byte_order=1, flavor="iso")
    field = pa.field("geom", pa.binary(), metadata={"shapes": "yes"})
    return pa.Table.from_arrays(
        [*table.columns, pa.array(wkb, pa.binary())], schema=pa.schema([*table.schema, field])
    )


def has_shapes(table: pa.Table) -> bool:
    return b"shapes" in (table.schema.field(-1).metadata or {})


def _read_parquet(file: Path, origin: Path) -> Contents:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file) as parquet:
            table, about = parquet.read(), parquet.metadata.metadata or {}
            native = {each.name: json.loads(each.logical_type.to_json()) for each in parquet.schema}
        geo = json.loads(about.get(b"geo", "{}"))
        name = geo.get("primary_column") or next(
            (name for name, kind in native.items() if kind["Type"] == "Geometry"), None
        )
        if not name:
            return table, None, None
        described = geo["columns"][name] if geo else {"crs": native[name].get("crs") or _DEGREES}
        if described.get("encoding", "WKB") != "WKB":
            raise BadInput(f"{origin} holds its shapes as {described['encoding']}.", "Write them as WKB.")
        shapes = shapely.from_wkb(table[name].to_numpy())
        return table.drop_columns(name), shapes, described.get("crs", _DEGREES)
    except (pa.ArrowException, OSError, ValueError, KeyError, shapely.errors.GEOSException) as error:
        raise _damaged(file, origin, error) from None


def _read_with_gdal(file: Path, origin: Path, settings: InputSettings) -> Contents:
    allow_pandas()
    import pyogrio

    suffix, expected = origin.suffix.lower(), None
    if suffix in _STARTS:
        with file.open("rb") as stream:
            if not stream.read(16).startswith(_STARTS[suffix]):
                raise _damaged(file, origin, f"it does not begin as a {suffix} file does")
    else:
        expected = _as_plain_geojson(file, origin, settings.key)
    if suffix == ".shp":
        _check_shapefile(file, origin)
    path = f"GeoJSON:{file}" if _DRIVERS[suffix] == "GeoJSON" else str(file)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            layers = [name for name, _ in pyogrio.list_layers(path) if name != "layer_styles"]  # QGIS's own
            layer = settings.layer if suffix == ".gpkg" else None
            if (layer not in layers) if layer else len(layers) != 1:
                raise BadInput(
                    f"{origin} has the layers {', '.join(layers) or 'none'}.", "Name one of them in `layer`."
                )
            about = pyogrio.read_info(path, layer=layer or layers[0], force_feature_count=True)
            # In other formats, GDAL makes up the ids that are missing or repeated.
            wants_id = suffix == ".gpkg" and (settings.key or "").lower() == about["fid_column"].lower() != ""
            meta, table = pyogrio.read_arrow(path, layer=layer or layers[0], return_fids=wants_id)
        if len(table) != about["features"]:
            raise _damaged(file, origin, f"it has {len(table):,} of its {about['features']:,} rows")
        if wants_id:
            table = table.rename_columns([settings.key, *table.column_names[1:]])
        if not meta["geometry_type"]:
            return table, None, None
        name = meta["geometry_name"] or "wkb_geometry"
        shapes = shapely.from_wkb(table[name].to_numpy())
        if expected not in (None, (len(shapes), int((shapely.get_num_coordinates(shapes) > 0).sum()))):
            raise BadInput(
                f"{origin} has a feature or a shape that is no valid GeoJSON.",
                'Check that each has "type": "Feature", and that its coordinates are numbers.',
            )
        return table.drop_columns(name), shapes, meta["crs"]
    except (RuntimeError, OSError, pa.ArrowException, shapely.errors.GEOSException) as error:
        raise _damaged(file, origin, error) from None


def _check_shapefile(file: Path, origin: Path) -> None:
    """GDAL would give the missing shapes as NULL, and pair the files of two different saves."""
    index, table = file.with_suffix(".shx"), file.with_suffix(".dbf")
    if not (index.exists() and table.exists()):
        raise BadInput(
            f"{origin} needs its .shx and .dbf files beside it.", "Copy all the files of the Shapefile."
        )
    with file.open("rb") as shapes, table.open("rb") as rows:
        size, count = (
            2 * int.from_bytes(shapes.read(28)[24:], "big"),
            int.from_bytes(rows.read(8)[4:], "little"),
        )
    if file.stat().st_size < size or index.stat().st_size != 100 + 8 * count:
        raise _damaged(file, origin, "its files do not have the sizes that their headers give")


def _as_plain_geojson(file: Path, origin: Path, key: str | None) -> tuple[int, int] | None:
    """Counts its features and their shapes. GDAL would leave out those that it cannot read."""
    try:
        data = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(file, origin, error) from None
    if not isinstance(data, dict) or "type" not in data or (data.get("crs") or {}).get("type") == "link":
        raise BadInput(
            f"{origin} is JSON, but no GeoJSON that stands by itself.", "Give a FeatureCollection."
        )
    features = data.get("features")
    objects = [each for each in features if isinstance(each, dict)] if isinstance(features, list) else []
    for each in objects if key == "id" else ():
        if "id" in each and isinstance(properties := each.get("properties") or {}, dict):
            own = each.pop("id")
            each["properties"] = (
                properties if "id" in map(str.lower, properties) else {"id": own, **properties}
            )
    file.write_text(json.dumps(data), encoding="ascii")
    if not isinstance(features, list):
        return None
    shapes = [each.get("geometry") for each in objects]
    filled = [
        each
        for each in shapes
        if isinstance(each, dict) and (each.get("coordinates") or each.get("geometries"))
    ]
    return len(features), len(filled)


def _in_degrees(shapes: Objects, crs: Any, origin: Path) -> Objects:
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    shapes = shapely.force_2d(shapes)
    try:
        move: Any = partial(
            Transformer.from_crs(crs or _DEGREES, _DEGREES, always_xy=True).transform, errcheck=True
        )
        shapes = shapely.transform(shapes, move, interleaved=False)
    except ProjError as error:
        raise BadInput(f"The shapes in {origin} cannot be converted: {error}.", "Check `crs`.") from None
    if not (np.abs(shapely.get_coordinates(shapes)) <= (180.001, 90.001)).all():
        raise BadInput(
            f"The shapes in {origin} are not in longitude and latitude.",
            'Name their coordinate system in the input\'s settings, as in crs = "EPSG:25831".',
        )
    return shapes


def _damaged(file: Path, origin: Path, why: object) -> BadInput:
    said = str(why).replace(str(file), str(origin)).partition("\n")[0].rstrip(".")
    return BadInput(f"{origin} is cut short or damaged: {said}.", _AGAIN)
