"""Regions follow a feed on three machines, while one is killed, one is cut off, and a region moves."""

import re
import shutil
import threading
from collections import Counter
from dataclasses import dataclass

import duckdb
import shapely

from osm_pipeline.config.home import Home
from osm_pipeline.model.keys import label
from osm_pipeline_tests.feed_server import ALWAYS, Fault, feed_path, serve
from osm_pipeline_tests.fleet.hosts import SWITCH
from osm_pipeline_tests.s3 import BUCKET

_PROMPT = (
    "feed.poll_seconds = 2\nsensor = {catch_up_after = 1, backoff_seconds = 1, max_backoff_seconds = 4}\n"
)
_RUNS = """
    SELECT run_id, pipeline_name, status FROM runs
    WHERE run_id IN (SELECT run_id FROM run_tags WHERE key = 'dagster/code_location' AND value = %s)
"""
_MORE_DEAD_RUNS = """
    INSERT INTO runs (run_id, pipeline_name, status, run_body)
    SELECT 'copy-' || n, pipeline_name, status, run_body
    FROM runs, generate_series(1, 20) AS n WHERE run_id = %s
"""
_OLD_TICKS = "SELECT 1 FROM job_ticks WHERE tick_body LIKE %s AND tick_body LIKE '%%The region has moved%%'"
_MATERIALIZED = """
    SELECT partition, run_id FROM event_logs
    WHERE asset_key = %s AND dagster_event_type = 'ASSET_MATERIALIZATION' AND partition IS NOT NULL
"""


@dataclass
class Outcome:
    features: int  # in the shared table
    problems: dict  # the features that some region lists, by their problem
    differing: set  # those whose row is not that of the one store
    runs: Counter  # by their status

    @property
    def listed(self):
        return set().union(*self.problems.values())


def survive_mishaps(fleet, extract, diffs, regions, stops, settings=""):
    """`regions` has names and outlines for each machine. The feed goes from 0 to each of three `stops`."""
    served = shutil.copytree(diffs, fleet.folder / "feed", copy_function=shutil.copyfile)
    extract = shutil.copyfile(extract, fleet.folder / extract.name)
    sound, killed, cut_off = fleet.machines
    homes = {name: machine for machine, own in zip(fleet.machines, regions, strict=True) for name in own}
    moved, backup, gate = next(iter(regions[1])), f"s3://{BUCKET}/moving.tar", threading.Event()

    def announce(sequence):
        shutil.copyfile(served / feed_path(sequence, ".state.txt"), served / "next").replace(
            served / "state.txt"
        )

    def catch_up(sequence, *machines):
        for name in [name for name, machine in homes.items() if machine in machines]:
            fleet.wait_for(f"{name} at {sequence}", lambda name=name: _synced(fleet, name) == sequence)

    def come_to_grief():
        """Each as soon as one of its runs is in the middle of a download."""
        for machine in [each for each in pending if each.address in feed.downloads(2)]:
            pending.pop(machine)()
        return not pending

    announce(0)
    with serve(served, SWITCH) as feed:
        for machine, own in zip(fleet.machines, regions, strict=True):
            patience = f"feed.timeout_seconds = {10 if machine is cut_off else 600}\n"
            for name, outline in own.items():
                load = (extract, "--feed", feed.url, "--sequence", 0, f"--region={outline}")
                fleet.add_region(machine, name, _PROMPT + patience + settings, *load)
        fleet.start_dagster()
        catch_up(0, *fleet.machines)
        fleet.command(killed, moved, "backup", backup)

        feed.fail(feed_path(2), Fault(until=gate), times=ALWAYS)
        pending = {killed: killed.kill, cut_off: cut_off.cut_off}
        try:
            announce(stops[0])
            fleet.wait_for("the runs on two machines", come_to_grief)
            dead = [run for run, _, status in fleet.rows(_RUNS, killed.name) if status == "STARTED"]
            fleet.rows(_MORE_DEAD_RUNS, dead[0])  # as a machine with many regions would leave
        finally:
            gate.set()
        catch_up(stops[0], sound)
        fleet.rows("DELETE FROM runs WHERE run_id LIKE 'copy-%'")

        fleet.command(sound, moved, "restore", backup)
        fleet.reload(sound)
        homes[moved] = sound
        announce(stops[1])
        catch_up(stops[1], sound)
        assert {_synced(fleet, name) for name, machine in homes.items() if machine is not sound} == {0}

        runs_before = {run for run, _, _ in fleet.rows(_RUNS, killed.name)}
        killed.boot()
        fleet.start_code_server(killed)
        cut_off.reconnect()
        fleet.wait_for("the old home", lambda: fleet.rows(_OLD_TICKS, f"%{moved}_replication_sensor%"))
        announce(stops[2])
        catch_up(stops[2], *fleet.machines)
        busy = "SELECT 1 FROM runs WHERE status NOT IN ('SUCCESS', 'FAILURE', 'CANCELED')"
        fleet.wait_for("the last runs", lambda: not fleet.rows(busy))

    # The old home has asked for nothing, and is refused by hand too.
    later = [job for run, job, _ in fleet.rows(_RUNS, killed.name) if run not in runs_before]
    assert later and not any(job.startswith(f"{moved}_") for job in later)
    assert fleet.sequence_on(killed, moved) == 0
    sync = ("sync", "--delta", f"s3://{BUCKET}/tables", "--name", moved)
    assert "home" in fleet.command(killed, moved, *sync, code=4)
    assert {status for _, _, status in fleet.rows(_RUNS, sound.name)} == {"SUCCESS"}
    for sequence in range(1, stops[2] + 1):
        assert feed.downloads(sequence).count(sound.address) == 1, sequence
    history = fleet.rows(_MATERIALIZED, f'["{moved}", "fact_feature"]')
    assert {int(key) for key, _ in history} == {*range(stops[2] + 1)}
    assert runs_before & {run for _, run in history}
    assert fleet.rows("SELECT 1 FROM job_ticks WHERE status = 'FAILURE'")  # the daemon did meet silence

    whole = fleet.network.disk / "homes" / "whole"
    fleet.command(
        fleet.control, whole.name, "load", extract, "--feed", served, "--sequence", 0, "--no-refresh"
    )
    fleet.command(fleet.control, whole.name, "update", "--no-refresh")
    places = [fleet.home(machine, name) for name, machine in homes.items()]
    return _compare(fleet, Home(fleet.control.disk / "homes" / "whole"), places, stops[2])


def _synced(fleet, region):
    """The sequence of its last sync, as Dagster shows it."""
    sql = "SELECT last_materialization FROM asset_keys WHERE asset_key = %s"
    found = re.search(r'(\d+)}, "label": "sequence"', str(fleet.rows(sql, f'["{region}", "delta_tables"]')))
    return found and int(found[1])


def _compare(fleet, whole, homes, head):
    features, problems, status = fleet.read("fact_feature", "feature_problem", "region")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:

        def rows(sql):
            return db.execute(sql).fetchall()

        reached = rows(f"SELECT region, sequence FROM '{status}'")
        assert sorted(reached) == sorted((home.path.name, head) for home in homes)
        outlines = []
        for home in homes:
            db.execute(f"ATTACH '{home.published_file}' AS part (READ_ONLY)")
            outlines += rows("SELECT arg_max(ST_AsWKB(geom), change_set_id) FROM part.region")[0]
            db.execute("DETACH part")
        db.execute(f"ATTACH '{whole.published_file}' AS whole (READ_ONLY)")
        # Each store numbers its own change sets.
        types = {
            name: kind for name, kind, *_ in rows("DESCRIBE whole.fact_feature") if name != "snapshot_key"
        }
        plain = ", ".join(name for name in types if name not in ("feature_key", "geom"))
        expected = rows(f"SELECT feature_key, ST_AsWKB(geom), {plain} FROM whole.fact_feature")
        shared = rows(f"SELECT feature_key, geom, {plain} FROM '{features}'")
        listed = rows(
            f"SELECT problem, list(feature_key) FROM '{problems}' WHERE feature_key NOT NULL GROUP BY 1"
        )
    area = shapely.union_all(shapely.from_wkb(outlines))
    shapely.prepare(area)
    expected = {row[0]: row for row in expected if area.intersects(shapely.from_wkb(row[1]))}
    found = {row[0]: row for row in shared}
    assert len(found) == len(shared), "a feature is there twice"
    return Outcome(
        len(found),
        {problem: {*map(label, keys)} for problem, keys in listed},
        {label(key) for key in {*expected, *found} if expected.get(key) != found.get(key)},
        Counter(status for (status,) in fleet.rows("SELECT status FROM runs")),
    )
