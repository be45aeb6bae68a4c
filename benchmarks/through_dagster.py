"""Takes an extract through its whole feed under the real daemon, a run for each sequence.

    python -m benchmarks.through_dagster ../shared/data/andorra

The folder holds before.osm.pbf, updates/ and after.osm.pbf. Exits 1 unless it ends equal to a fresh load.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import dagster as dg

from osm_pipeline.config.home import Home
from osm_pipeline.sources.replication.state import parse_state
from osm_pipeline_tests.service.running import running
from osm_pipeline_tests.town import contents, load


def main(data: Path) -> bool:
    feed = data / "updates"
    head = parse_state((feed / "state.txt").read_bytes(), "state.txt").sequence
    with tempfile.TemporaryDirectory() as folder:
        home, fresh = Home(Path(folder, "home")), Home(Path(folder, "fresh"))
        home.path.mkdir()
        home.settings_file.write_text("sensor.catch_up_after = 1000")
        with running(home.path, "up", data / "before.osm.pbf", "--feed", feed) as service:
            began = time.monotonic()
            service.wait_for(lambda: service.has_settled_at(head), seconds=3600)
            seconds = time.monotonic() - began
            records = service.instance.get_run_records(
                dg.RunsFilter(job_name="replication_job"), ascending=True
            )
        load(fresh, data / "after.osm.pbf", feed=feed, sequence=head)
        sequences = [int(record.dagster_run.tags["dagster/partition"]) for record in records]
        verdicts = {
            "one run a sequence, in order": sequences == list(range(sequences[0], head + 1)),
            "every run succeeded": all(record.dagster_run.is_success for record in records),
            "equal to a fresh load": contents(home) == contents(fresh),
        }
    inside = statistics.median(record.end_time - record.start_time for record in records)
    print(
        f"{len(records)} runs in {seconds:.0f} s: {seconds / len(records):.1f} s each, {inside:.1f} s inside"
    )
    for claim, holds in verdicts.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return all(verdicts.values())


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).resolve()) else 1)
