"""Runs osm-pipeline as a user does, from this checkout or from the release."""

import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.measure import Measured, measure
from benchmarks.workload import Workload
from osm_pipeline import Pipeline
from osm_pipeline.store.database import Database

BARE = ("--no-refresh", "--no-publish")
RELEASE = Path(sys.prefix, "release-2")  # where `make install` builds it from git


@dataclass(frozen=True)
class Commands:
    home: Path
    of_release: bool = False

    def run(self, *arguments: object) -> Measured:
        os.sync()  # so that no step pays for the writes of the one before
        command = (sys.executable, "-P", "-m", "osm_pipeline", *arguments, "--home", self.home)
        return measure(*(("env", f"PYTHONPATH={RELEASE}") if self.of_release else ()), *command)

    def load(self, work: Workload, feed: str = "updates") -> Measured:
        shutil.rmtree(self.home, ignore_errors=True)
        return self.run("load", work.extract, "--feed", work.feed(feed), *BARE)

    def apply_until(self, sequence: int) -> Measured:
        return self.run("update", "--until", sequence, *BARE)

    def copy(self, name: str) -> "Commands":
        """The same for a copy of the home beside it, which has been opened once, as a home in use has."""
        other = Commands(self.home.with_name(name), self.of_release)
        shutil.rmtree(other.home, ignore_errors=True)
        shutil.copytree(self.home, other.home)
        other.apply_until(0)
        return other

    def seconds_between_sequences(self) -> float:
        """The mean time from one diff's change set to the next, which leaves out the process's start."""
        with Database.open(self.home / "osm.duckdb", read_only=True) as db:
            return db.value(
                """SELECT epoch(max(applied_at) - min(applied_at)) / (count(*) - 1)
                   FROM change_set WHERE reason = 'replication'"""
            )

    def size_mb(self) -> float:
        """Of the store and its index."""
        files = [self.home / "osm.duckdb", *self.home.glob("index/*")]
        return sum(file.stat().st_size for file in files) / 1e6


@dataclass(frozen=True)
class Sequence:
    seconds: float
    cpu_seconds: float
    written_mb: float
    features: int


def follow_one(home: Path, sequence: int) -> Sequence:
    """One `update` of one sequence: open the store, apply, refresh, publish and close."""
    process = psutil.Process()
    started, cpu, written = time.perf_counter(), time.process_time(), process.io_counters().write_bytes
    result = Pipeline(home).update(until=sequence)
    if result.failures or result.sequence != sequence:
        raise SystemExit(f"Sequence {sequence} failed: {result}")
    return Sequence(
        time.perf_counter() - started,
        time.process_time() - cpu,
        (process.io_counters().write_bytes - written) / 1e6,
        sum(sum(each.by_action.values()) for each in result.change_sets),
    )
