"""Importing this makes a process ready to be forked for runs. It reads no settings and opens no store."""

import gc
import signal
from importlib import import_module

from osm_pipeline._util.processes import tune_own_process

# What a run would otherwise import, at its start or on its way.
_MODULES = (
    "orchestration.build",
    "operations.update",
    "region.stage",
    "products.area_exceptions",
    "products.neighbour_search",
    "products.sea.writer",
    "products.tiles.class_tiles",
    "products.tiles.query_tiles",
    "products.tracing",
)

tune_own_process()
for name in _MODULES:
    import_module(f"osm_pipeline.{name}")
import_module("osm_pipeline.orchestration.private_api").reuse_sqlite_engines()
gc.freeze()  # a collection would copy every page of the fork
# It ends with the code server. Ending sooner, it would make the runs seem to have crashed.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
