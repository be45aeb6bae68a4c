"""SIGKILL at 50 random moments, on real data: python -m benchmarks.kills"""

import tempfile
from pathlib import Path

from benchmarks.source import default_source
from osm_pipeline_tests.killing import survive_kills

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source = default_source(Path(folder))
        phases = survive_kills(Path(folder), source.extract, source.feed, source.after, kills=50)
    print(f"Equal to a fresh load, with a clean deep reconciliation, after kills in: {dict(phases)}")
