"""Imports the user's own Python, and explains its failures without letting them end the process."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from osm_pipeline._util.files import stamp_of
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.processes import allow_pandas
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput

_imported: dict[Path, tuple[str, ModuleType]] = {}


def function_at(home: Home, place: str) -> Callable[..., Any]:
    """`place` is FILE.py:FUNCTION or MODULE:FUNCTION. A file is read again once it has changed."""
    source, _, name = place.rpartition(":")
    allow_pandas()
    with running_user_code(place):
        module = _module_in(home.path / source) if source.endswith(".py") else importlib.import_module(source)
        function: Callable[..., Any] = getattr(module, name)
    return function


@contextmanager
def running_user_code(place: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # what it prints must not end up in a command's JSON
            yield
    except (Exception, SystemExit) as error:
        if is_interruption(error):
            raise
        file = place.rpartition(":")[0].removesuffix(".py").replace(".", "/").rpartition("/")[2]
        lines = [
            each.lineno
            for each in traceback.extract_tb(error.__traceback__)
            if Path(each.filename).stem == file
        ]
        where = f" at line {lines[-1]}" if lines else ""
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(
            f"{place} failed{where}: {type(error).__name__}: {cause}",
            "Mend it, then run `osm-pipeline refresh`.",
        ) from None


def _module_in(file: Path) -> ModuleType:
    stamp = stamp_of(file)
    if _imported.get(file, (None,))[0] != stamp:
        # Compiled here, since Python's cache of bytecode can miss an edit within the same second.
        code = compile(file.read_bytes(), file, "exec")
        module = ModuleType(f"_product_{file.stem}_{abs(hash(file)):x}")
        module.__file__, sys.modules[module.__name__] = str(file), module
        if str(file.parent) not in sys.path:  # last, so that its neighbours hide no installed module
            sys.path.append(str(file.parent))
        exec(code, vars(module))
        _imported[file] = stamp, module
    return _imported[file][1]
