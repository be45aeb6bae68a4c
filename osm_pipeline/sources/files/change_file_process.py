"""Parses a run of change files in a child process, since osmium holds Python's lock while it works."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pyarrow as pa

from osm_pipeline._util.processes import start_module, tune_own_process
from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import TryLater
from osm_pipeline.sources.files.change_file import read_changes

_FILES_WORTH_A_PROCESS = 8
_FILES_WHILE_IT_STARTS = 2


@contextmanager
def parser_for(files: int) -> Iterator[Callable[[Path, str, Limits], pa.Table]]:
    """Gives a function like `read_changes`. The child ends with its input, even if this process is killed."""
    if files < _FILES_WORTH_A_PROCESS:
        yield read_changes
        return
    pipe, numbers = subprocess.PIPE, count()
    with start_module(__name__, bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True) as child:

        def read(path: Path, origin: str, limits: Limits) -> pa.Table:
            assert child.stdin and child.stdout
            if next(numbers) < _FILES_WHILE_IT_STARTS:
                return read_changes(path, origin, limits)
            try:
                pickle.dump((path, origin, limits), child.stdin)
                with open(child.stdout.fileno(), "rb", closefd=False) as answers:
                    answer = pickle.load(answers)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                raise TryLater(
                    f"The process that was reading {origin} died, perhaps for lack of memory.",
                    "Run the command again. The sequences before it are applied.",
                ) from None
            if isinstance(answer, Exception):
                raise answer
            return answer

        try:
            yield read
        finally:
            child.kill()


def main() -> None:
    tune_own_process()
    os.nice(5)  # it works ahead, so the parent's threads come first
    with suppress(EOFError, BrokenPipeError):
        while request := pickle.load(sys.stdin.buffer):
            try:
                answer = read_changes(*request)
            except Exception as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
