"""Opens the published copy for an export whose queries may not fit into memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from osm_pipeline._util.files import work_folder
from osm_pipeline._util.quoting import literal
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store.database import Database

_MB_FOR_A_THREAD = 256  # what each needs to sort long geometries


@contextmanager
def sorting_on_disk(home: Home, folder: Path) -> Iterator[Database]:
    """DuckDB keeps to the memory limit, and spills into `folder`."""
    limit = home.settings.store.memory_limit_mb
    with work_folder(folder, "sort") as spill, open_published(home) as db:
        db.execute(f"SET temp_directory = {literal(spill)}; SET memory_limit = '{limit}MiB'")
        db.execute(f"SET threads = least(current_setting('threads'), {limit // _MB_FOR_A_THREAD})")
        try:
            yield db
        except (duckdb.OutOfMemoryException, duckdb.IOException, OSError) as error:
            if getattr(error, "errno", None):  # Arrow passes DuckDB's failures on without one
                raise
            raise BadInput(
                f"The features could not be sorted: {str(error).splitlines()[0]}",
                f"Free some space in {folder}, or raise the setting store.memory_limit_mb.",
            ) from None
