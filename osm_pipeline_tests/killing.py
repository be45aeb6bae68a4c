"""Kills the pipeline at random moments, restarts it each time, and checks where it ends."""

import random
import shutil
import subprocess
import time
from collections import Counter

import psutil

from osm_pipeline.config.home import Home
from osm_pipeline.ingest.load import load
from osm_pipeline.store.published import open_published
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.town import contents, features_of


def phase_of(home, target):
    """What a killed command was doing, going by what it left."""
    state = read_state(home)
    if not home.store_file.exists():
        return "load"
    if state and state.position.sequence < target:
        return "apply"
    return "refresh" if not state or not state.watermarks or state.lagging_products else "publish"


def kill_during(home, arguments, wanted_phase, target, delay):
    """Runs a command and kills it `delay` after it enters a phase. False if it finished first."""
    with start(home, *arguments) as process:
        while process.poll() is None and not (
            home.scratch.exists() and phase_of(home, target) == wanted_phase
        ):
            time.sleep(0.002)
        try:
            assert process.wait(delay) == 0, process.stdout.read()
            return False
        except subprocess.TimeoutExpired:
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            process.wait()
            assert psutil.wait_procs(children, timeout=60)[1] == [], "a child outlived the command"
            return True


def survive_kills(folder, extract, feed, after, kills, seed=1):
    """Returns how many kills fell in each phase."""
    chance, phases = random.Random(seed), Counter()
    fresh, home = Home(folder / "fresh"), Home(folder / "killed")
    last = load(fresh, str(after), feed=str(feed)).sequence
    longest = {"load": 0.9, "apply": 0.6, "refresh": 0.3, "publish": 0.02}

    def attempt(arguments, phase, target):
        if phases.total() < kills and kill_during(
            home, arguments, phase, target, chance.uniform(0, longest[phase])
        ):
            phases[phase_of(home, target)] += 1
            if home.published_file.exists():
                open_published(home).close()

    while phases.total() < kills:
        shutil.rmtree(home.path, ignore_errors=True)
        loading = ("load", extract, "--feed", feed)
        for _ in range(2):
            if not home.store_file.exists():
                attempt(loading, "load", 0)
        if not home.store_file.exists():
            run(home, *loading)
        run(home, "refresh")
        target = read_state(home).position.sequence
        while target < last:
            target = min(last, target + chance.randint(2, 4))
            attempt(
                ("update", "--until", target),
                min(["apply", "refresh", "publish"], key=phases.__getitem__),
                target,
            )
            run(home, "update", "--until", target)
        expected = contents(fresh)
        assert contents(home) == expected
        with open_published(home) as published:
            assert features_of(published) == expected["features"]
        assert "0 discrepancies" in run(home, "reconcile", "--deep").stdout
    return phases
