import gc
import os
import shutil
import signal
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, settings

from osm_pipeline.store.database import SETTINGS
from osm_pipeline_tests.town import Town

_IN_MEMORY = Path("/dev/shm")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # each example builds stores, so shrinking takes minutes
)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts its background jobs with Ctrl-C ignored, and tests stop followers with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin in each new process
    if _IN_MEMORY.is_dir() and shutil.disk_usage(_IN_MEMORY).free > 6 << 30:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(_IN_MEMORY))


@pytest.fixture(autouse=True)
def _one_thread_for_quick_tests(request):
    """Their stores are tiny, and starting DuckDB's threads for each costs more than those gain."""
    with patch.dict(SETTINGS, {} if request.node.get_closest_marker("slow") else {"threads": 1}):
        yield


def pytest_collection_finish():
    gc.freeze()  # otherwise every full collection walks through all that Dagster and pandas have imported
    gc.set_threshold(20_000)


@pytest.fixture
def town(request, tmp_path, tmp_path_factory):
    """Most tests start from one of a few states, of which each worker keeps a copy.

    A store records where its feed is, so the town is always in one folder. It moves to `tmp_path` afterwards.
    """
    base = tmp_path_factory.getbasetemp()
    folder = base / "town"
    folder.mkdir()
    may_be_patched = "monkeypatch" in request.fixturenames
    yield Town(folder, snapshots=None if may_be_patched else base / "snapshots")
    folder.rename(tmp_path / "finished-town")
