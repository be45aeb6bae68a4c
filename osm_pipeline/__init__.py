"""Keeps an OpenStreetMap extract current in DuckDB. The names in `__all__` are the whole public API."""

from typing import TYPE_CHECKING, Any

from osm_pipeline.errors import PipelineError
from osm_pipeline.version import VERSION as __version__

if TYPE_CHECKING:
    from osm_pipeline.api import Reader

__all__ = ["PipelineError", "Reader", "__version__"]


def __getattr__(name: str) -> Any:
    # On demand, so that no command pays for importing pandas.
    if name == "Reader":
        from osm_pipeline.api import Reader

        return Reader
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
