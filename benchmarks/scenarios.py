"""Runs many seeds of a property test: python -m benchmarks.scenarios [FIRST_SEED] [COUNT] [stewardship]."""

import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import pytest

from osm_pipeline_tests.scenarios import Scenario
from osm_pipeline_tests.stewardship.stewarded import Stewarded


def main(first: int = 0, count: int = 2000, mix: type = Scenario) -> None:
    steps, failed, started = Counter(), [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for done, seed in enumerate(range(first, first + count), start=1):
            try:
                steps += mix(Path(folder), seed).run()
            except (Exception, pytest.fail.Exception):
                failed.append(seed)
                print(f"Seed {seed} failed.\n{traceback.format_exc()}", flush=True)
            if done % 50 == 0 or done == count:
                seconds = time.monotonic() - started
                print(f"{done} seeds in {seconds:.0f} s; failed: {failed}; {dict(steps)}", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:] if each != "stewardship"]
    main(*numbers, mix=Stewarded if "stewardship" in sys.argv else Scenario)
