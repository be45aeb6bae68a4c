"""Andorra's parishes on three hosts through a kill, a cut and a move, and what the fleet's processes take."""

import time
from contextlib import suppress

import psutil

from benchmarks.source import shared_source
from osm_pipeline_tests.fleet.example import Fleet, running_fleet
from osm_pipeline_tests.fleet.mishaps import survive_mishaps

_PARISHES = [(f"parish{id}", f"relation/{id}") for id in range(2804753, 2804760)]
_STOPS = (17, 34, 52)
_IDLE_SECONDS = 60
_COUNTS = (1, 10, 30)


def report() -> None:
    source, began = shared_source("andorra"), time.monotonic()
    regions = [dict(_PARISHES[:2]), dict(_PARISHES[2:5]), dict(_PARISHES[5:])]
    with running_fleet() as fleet:
        outcome = survive_mishaps(fleet, source.extract, source.feed, regions, _STOPS)
        print(f"\n{len(_PARISHES)} parishes, {_STOPS[-1]} diffs, {time.monotonic() - began:.0f} s")
        print(f"runs: {dict(outcome.runs)}")
        print(f"features in the shared table: {outcome.features:,}")
        print(f"listed as problems: {len(outcome.listed)}", {k: len(v) for k, v in outcome.problems.items()})
        print(f"not as in one store: {len(outcome.differing)} {sorted(outcome.differing)}", flush=True)
        if unlisted := outcome.differing - outcome.listed:
            raise SystemExit(f"These differ, and are not listed: {sorted(unlisted)}")
        _idle_processes(fleet)
        _code_servers(fleet)


def _idle_processes(fleet: Fleet) -> None:
    before = {title: _processor_seconds(each) for title, each in fleet.processes.items()}
    time.sleep(_IDLE_SECONDS)
    print(f"\n{'idle':24}{'memory':>10}{'of a core':>11}")
    for title, process in fleet.processes.items():
        share = (_processor_seconds(process) - before[title]) / _IDLE_SECONDS
        # PostgreSQL's processes share most of their pages, so their sum says nothing.
        memory = "" if title == "postgres" else f"{fleet.memory(title):.0f} MB"
        print(f"{title:24}{memory:>10}{share:11.0%}", flush=True)


def _processor_seconds(process: psutil.Process) -> float:
    """Of its descendants, with those that have ended."""
    total = 0.0
    for each in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def _code_servers(fleet: Fleet) -> None:
    """The homes have settings and no store, which the code server never opens."""
    for host in (fleet.control, *fleet.machines):
        host.kill()
    machine = fleet.machines[0]
    settings = fleet.home(machine, _PARISHES[0][0]).settings_file.read_text()
    print(f"\n{'a new code server':24}{'memory':>10}{'start':>11}")
    for count in _COUNTS:
        (machine.disk / "homes").rename(machine.disk / f"homes-before-{count}")
        for number in range(count):
            (home := fleet.home(machine, f"region{number}")).path.mkdir(parents=True)
            home.settings_file.write_text(settings)
        machine.boot()
        began = time.monotonic()
        fleet.start_code_server(machine)
        fleet.wait_for_code_server(machine)
        seconds = time.monotonic() - began
        print(f"{f'{count} regions':24}{fleet.memory(machine.name):7.0f} MB{seconds:9.1f} s", flush=True)
        machine.kill()
