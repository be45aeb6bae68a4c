"""Keeps an OpenStreetMap extract current in DuckDB. The names in `__all__` are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from osm_pipeline._util.version import VERSION as __version__
from osm_pipeline.errors import PipelineError

if TYPE_CHECKING:
    from osm_pipeline.lineage.change_sets import ChangeSet
    from osm_pipeline.operations.results import UpdateResult, WriteResult
    from osm_pipeline.orchestration.build import build_definitions
    from osm_pipeline.orchestration.component import OsmPipelineComponent
    from osm_pipeline.pipeline import Pipeline
    from osm_pipeline.products.python import product
    from osm_pipeline.reader import Reader

__all__ = [
    "ChangeSet",
    "OsmPipelineComponent",
    "Pipeline",
    "PipelineError",
    "Reader",
    "UpdateResult",
    "WriteResult",
    "__version__",
    "build_definitions",
    "product",
]

# These are imported on demand, so that no command pays for pandas or Dagster.
_MODULES = {
    "ChangeSet": "lineage.change_sets",
    "OsmPipelineComponent": "orchestration.component",
    "Pipeline": "pipeline",
    "Reader": "reader",
    "UpdateResult": "operations.results",
    "WriteResult": "operations.results",
    "build_definitions": "orchestration.build",
    "product": "products.python",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
