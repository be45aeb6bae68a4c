"""Tells whether any process has our definitions loaded.

Dagster's code server loads them in a child, which it outlives and never starts again.
"""

import fcntl
import os
from pathlib import Path

from osm_pipeline._util.files import is_locked


def stay_present(folder: Path) -> None:
    """Until this process ends, however it does."""
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def is_anyone_present(folder: Path) -> bool:
    return is_locked(folder, even_shared=True)
