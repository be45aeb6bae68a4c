"""Readies a connection for a user's query. It imports nothing slow unless the query is spatial."""

import re

import duckdb

from osm_pipeline._util.quoting import literal
from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.store.database import Database

# DuckDB has the functions in the brackets itself.
_SPATIAL = re.compile(
    r"\b(nearby|st_(?!(as(text|wkt|wkb|binary|geojson)|geomfrom(wkb|geojson))\b)\w+)\W*\(", re.I
)


def load_extensions(db: Database, home: Home) -> None:
    """Those in the settings. LOAD never downloads one."""
    for name in home.settings.store.extensions:
        try:
            db.execute(f"LOAD {literal(name)}")
        except duckdb.Error as error:
            fault = f"{name} cannot be loaded: {str(error).splitlines()[0].rstrip('.')}"
            remedy = f"Install it for DuckDB {duckdb.__version__} with `INSTALL {name}`, or remove it here."
            raise invalid(home.settings_file, "store.extensions", fault, remedy) from None


def is_spatial(query: str) -> bool:
    return bool(_SPATIAL.search(query))


def add_functions_for(db: Database, query: str) -> None:
    """Also before a query that begins a transaction, since a rollback would remove them for good."""
    if is_spatial(query) or re.search(r"(^|;)\s*(begin|start)\b", query, re.IGNORECASE):
        from osm_pipeline.spatial.binding import add_functions

        add_functions(db)
