"""Kills the pipeline at random moments while readers are at work, restarts it, and checks where it ends."""

import hashlib
import multiprocessing
import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.ingest import update
from osm_pipeline.lineage import checks
from osm_pipeline.operations import after_write, load
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store import published
from osm_pipeline.store.elements import compaction
from osm_pipeline.store.index.files import IndexFiles
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.town import BARE, contents, features_of

PHASES = {
    "load": (load, "_first_load"),
    "apply": (update, "apply_sequence"),
    "index": (IndexFiles, "put"),
    "compact": (compaction, "compact"),
    "refresh": (after_write, "refresh_products"),
    "publish": (published, "publish"),
    "patch": (published, "copy_blocks"),
}
# A child that is forked from a process with the imports done starts in no time.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


def _work(pipe, home, compact_at, method, arguments):
    """Calls a method of `Pipeline`, and tells the parent of each phase that it enters or leaves."""

    def telling(phase, function):
        def told(*positional, **named):
            pipe.send((phase, None))
            began = time.monotonic()
            result = function(*positional, **named)
            pipe.send((phase, time.monotonic() - began))
            return result

        return told

    with small_limits(compact_at) as patches:
        for phase, (owner, name) in PHASES.items():
            patches.enter_context(patch.object(owner, name, telling(phase, getattr(owner, name))))
        assert getattr(Pipeline(home.path), method)(**arguments).failures == []


class Killer:
    def __init__(self, home, compact_at, seed):
        self.home, self.compact_at, self.chance = home, compact_at, random.Random(seed)
        self.kills = Counter(dict.fromkeys(PHASES, 0))
        self.seconds = dict.fromkeys(PHASES, 0.002)  # how long each phase last took

    def run(self, phase, method, **arguments):
        """Kills the call at a random moment of `phase`, if it has one. False if it was not killed."""
        events, pipe = _CONTEXT.Pipe(duplex=False)
        child = _CONTEXT.Process(target=_work, args=(pipe, self.home, self.compact_at, method, arguments))
        child.start()
        pipe.close()
        with events, suppress(EOFError):
            deadline = None
            while events.poll(deadline and max(0, deadline - time.monotonic())):
                name, seconds = events.recv()
                if seconds is not None:
                    self.seconds[name] = seconds
                if name == phase:
                    deadline = (
                        None if seconds else time.monotonic() + self.chance.uniform(0, self.seconds[name])
                    )
            grandchildren = psutil.Process(child.pid).children(recursive=True)
            child.kill()
            child.join()
            assert psutil.wait_procs(grandchildren, timeout=60)[1] == [], "a child outlived the command"
            self.kills[phase] += 1
            return True
        child.join()
        assert child.exitcode == 0
        return False


@contextmanager
def readers_of(home, seed):
    """A reader that holds each copy for a random time. Each must be whole, and stay as it is."""
    stop, seen, chance = threading.Event(), [], random.Random(seed)

    def read():
        while not stop.wait(chance.uniform(0, 1.5)):
            if home.published_file.exists():
                with home.published_file.open("rb") as file, open_published(home) as db:
                    digest = hashlib.sha256(file.read()).digest()
                    stop.wait(chance.choice([0, 0, 0.3, 3]))
                    assert checks.row_faults(db) == []
                    seen.append(db.value("SELECT change_set_id FROM replication_state"))
                    file.seek(0)
                    assert hashlib.sha256(file.read()).digest() == digest

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            yield
        finally:
            stop.set()
        reading.result()
    assert seen == sorted(seen) != []


def survive_kills(folder, extract, feed, after, kills, compact_at, seed=1):
    """Returns how many kills fell in each phase."""
    fresh, home = Home(folder / "fresh"), Home(folder / "killed")
    last = Pipeline(fresh.path).load(after, feed=feed, **BARE).sequence
    killer = Killer(home, compact_at, seed)
    while killer.kills.total() < kills:
        shutil.rmtree(home.path, ignore_errors=True)
        with readers_of(home, seed):
            for phase in ("load", "index", None):
                if not home.store_file.exists():
                    killer.run(phase, "load", extract=extract, feed=feed)
            killer.run(None, "refresh")
            reached = target = read_state(home).position.sequence
            while target < last and killer.kills.total() < kills:
                target += 1
                for _ in range(3):  # so that a recovery is killed too
                    rarest = sorted(PHASES.keys() - {"load"}, key=lambda each: (killer.kills[each], each))
                    if not killer.run(killer.chance.choice(rarest[:4]), "update", until=target):
                        break
                    assert reached <= (reached := read_state(home).position.sequence)
            killer.run(None, "update")
        expected = contents(fresh)
        assert contents(home) == expected
        with open_published(home) as db:
            assert features_of(db) == expected["features"]
        assert Pipeline(home.path).reconcile(deep=True).details == []
    return +killer.kills
