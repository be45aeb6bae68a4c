"""Reads change files in a child process, which shares no lock of Python's with the one that applies them."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from osm_pipeline._util.child_python import start_module
from osm_pipeline._util.own_process import tune_for_diffs
from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import TryLater

if TYPE_CHECKING:
    import pyarrow as pa

DIFFS_WORTH_A_PROCESS = 8
Parser = Callable[[Path, str, Limits], "pa.Table"]


@contextmanager
def reading_in_a_child() -> Iterator[Parser]:
    """Gives a function like `read_changes`. The child ends with its input, even if this process is killed."""
    pipe = subprocess.PIPE
    with start_module(__name__, bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True) as child:

        def read(path: Path, origin: str, limits: Limits) -> "pa.Table":
            assert child.stdin and child.stdout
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
    tune_for_diffs()
    from osm_pipeline.sources.files.change_file import read_changes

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
