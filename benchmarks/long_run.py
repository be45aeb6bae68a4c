"""Time and size over 2,000 sequences: python -m benchmarks.long_run

Each sequence moves ten nodes and retags two ways, as a minutely diff of a small country might.
Every 100 sequences, as under the sensor, the store is closed, refreshed and published.
Times are medians of CPU time, which other work on the machine disturbs least.
"""

import random
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import osmium

from benchmarks.source import default_source
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.load import load
from osm_pipeline.ingest.update import update
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.reconcile import reconcile
from osm_pipeline.store.writer import open_store
from osm_pipeline_tests.town import announce

SEQUENCES, STEP, REPORT_EVERY = 2000, 100, 400


def write_feed(extract: Path, folder: Path) -> None:
    with osmium.SimpleWriter(folder / "all.opl") as writer:
        osmium.apply(extract, writer)
    elements = [line.split(" ") for line in (folder / "all.opl").read_text().splitlines()]
    nodes, ways = ([fields for fields in elements if fields[0][0] == letter] for letter in "nw")
    chance = random.Random(1)
    for sequence in range(1, SEQUENCES + 1):
        edited = chance.sample(nodes, 10) + chance.sample(ways, 2)
        for fields in edited:
            fields[1] = f"v{int(fields[1][1:]) + 1}"
            if fields[0][0] == "n":
                fields[8] = f"x{float(fields[8][1:]) + 1e-6:.7f}"
            else:
                fields[7] = f"{fields[7]},check_date={sequence}".replace("T,", "T")
        announce(folder / "feed", sequence, [" ".join(fields) for fields in edited])


def main(folder: Path) -> None:
    extract, home = default_source(folder).extract, Home(folder / "home")
    write_feed(extract, folder)
    load(home, str(extract), feed=str(folder / "feed"), sequence=0)
    home = Home(home.path)
    print("sequences     CPU ms  store MB  history MB, unpacked  closed versions")
    seconds: list[float] = []
    for until in range(STEP, SEQUENCES + 1, STEP):
        with open_store(home) as store:
            times = [time.process_time()]
            update(store, until=until, on_applied=lambda *_, times=times: times.append(time.process_time()))
            seconds += [after - before for before, after in pairwise(times)]
            finish(store)
            versions, size = store.rows(
                "SELECT count(*), sum(octet_length(ST_AsWKB(geom)) + strlen(tags::VARCHAR)) "
                "FROM internal.superseded"
            )[0]
        if until % REPORT_EVERY == 0:
            megabytes, typical = home.store_file.stat().st_size / 1e6, median(seconds[-REPORT_EVERY:]) * 1000
            print(
                f"{until:9}  {typical:9.0f}  {megabytes:8.1f}  {size / 1e6:20.1f}  {versions:15,}", flush=True
            )
    with open_store(home) as store:
        print(f"Deep reconciliation: {reconcile(store, deep=True).discrepancies} discrepancies")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
