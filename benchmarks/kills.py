"""SIGKILL at 300 random moments, on real data and beside a reader: python -m benchmarks.kills [KILLS]"""

import sys
import tempfile
from pathlib import Path

from benchmarks.source import default_source
from osm_pipeline_tests.killing import survive_kills

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source, kills = default_source(Path(folder)), int(sys.argv[1]) if sys.argv[1:] else 300
        phases = survive_kills(Path(folder), source.extract, source.feed, source.after, kills, compact_at=600)
    print(f"Equal to a fresh load, with a clean deep reconciliation, after kills in: {dict(phases)}")
