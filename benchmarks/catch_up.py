"""Times the real sensor and daemon over a day of small minutely diffs, which it takes in ranges.

python -m benchmarks.catch_up [MINUTES]
"""

import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import dagster as dg
import osmium

from osm_pipeline.operations.reading import open_published
from osm_pipeline.sample import write_sample
from osm_pipeline.sources.replication.state import parse_state
from osm_pipeline_tests.service.running import running
from osm_pipeline_tests.town import announce

_FIRST_NEW_NODE = 10**7


def write_minutes(folder: Path, minutes: int) -> tuple[Path, Path]:
    """The sample town, and a feed in which each minute moves one of its nodes and opens a shop."""
    sample, feed = write_sample(folder / "sample"), folder / "minutely"
    start = parse_state((sample.feed / "000/000/000.state.txt").read_bytes(), "the sample").timestamp
    nodes = [
        (n.id, n.lon, n.lat) for n in osmium.FileProcessor(sample.extract, osmium.osm.NODE) if not n.tags
    ]
    announce(feed, 0, [], start)
    for minute in range(1, minutes + 1):
        node, x, y = nodes[minute * 7 % len(nodes)]
        edits = [
            f"n{node} v{minute + 9} x{x + 2e-6:.7f} y{y:.7f}",
            f"n{_FIRST_NEW_NODE + minute} v1 x{x:.7f} y{y:.7f} Tshop=kiosk",
        ]
        announce(feed, minute, edits, start + timedelta(minutes=minute))
    return sample.extract, feed


def main(minutes: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        extract, feed = write_minutes(Path(folder), minutes)
        home = Path(folder, "home")
        with running(home, "up", extract, "--feed", feed) as service:
            began = time.monotonic()
            service.wait_for(lambda: service.has_settled_at(minutes), seconds=3600)
            seconds, runs = time.monotonic() - began, len(service.runs())
            busy = sum(sum(process.cpu_times()[:4]) for process in service.descendants())
            partitions = len(service.instance.get_materialized_partitions(dg.AssetKey("fact_feature")))
        with open_published(service.home) as db:
            change_sets = db.value("SELECT count(*) FROM change_set")
    print(
        f"{minutes} diffs in {seconds:.0f} s and {runs} runs; {busy:.0f} s of processor time since the start"
    )
    print(f"With the load: {change_sets} change sets, {partitions} materialized partitions")
    return change_sets == partitions == minutes + 1


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if sys.argv[1:] else 24 * 60) else 1)
