"""Outside things that tests need: absent, they skip on a user's machine and fail in CI."""

import os
import shutil
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def missing(what):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"{what} is missing")


def shared(relative):
    path = SHARED_DATA / relative
    if not path.exists():
        missing(f"../shared/data/{relative}")
    return path


def program(name):
    return shutil.which(name) or missing(f"the program {name}")
