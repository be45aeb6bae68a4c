"""Imports the user's own Python, and explains its failures without letting them end the process."""

import ast
import hashlib
import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.util import cache_from_source, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from osm_pipeline._util.files import stamp_of_pattern
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.processes import allow_pandas
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput

_PREFIX = "_product_"
Stamps = tuple[tuple[str, str], ...]


class _Imported(NamedTuple):
    module: ModuleType
    files: dict[str, Path]  # its own, and those of the user's modules that it imports, by their names
    stamps: Stamps
    source_hash: str


_imported: dict[str, _Imported] = {}


def function_at(home: Home, place: str) -> tuple[Callable[..., Any], str, Stamps]:
    """With the hash and the stamps of its source. `place` is FILE.py:FUNCTION or MODULE:FUNCTION."""
    source, _, name = place.rpartition(":")
    source = str(home.path / source) if source.endswith(".py") else source
    allow_pandas()
    with running_user_code(place):
        known = _imported.get(source)
        if not known or known.stamps != _stamps_of(known.files):
            _imported[source] = known = _import_anew(source, known)
        return getattr(known.module, name), known.source_hash, known.stamps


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


def _import_anew(source: str, before: _Imported | None) -> _Imported:
    for name, file in before.files.items() if before else ():
        package, _, own = name.rpartition(".")
        if sys.modules.pop(name, None) and package in sys.modules:
            vars(sys.modules[package]).pop(own, None)  # `from . import` looks there first
        with suppress(OSError):  # Python's cache of bytecode can miss an edit within the same second
            Path(cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()
    module = _module_in(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    files = _own_files(module)
    digest = hashlib.sha256(b"\0".join(sorted(file.read_bytes() for file in files.values())))
    return _Imported(module, files, _stamps_of(files), digest.hexdigest())


def _stamps_of(files: dict[str, Path]) -> Stamps:
    return tuple((file, stamp_of_pattern(file)) for file in map(str, files.values()))


def _own_files(module: ModuleType) -> dict[str, Path]:
    """Its file, and those that it imports at any depth from its own folder or package."""
    folder, package = Path(module.__file__ or "").parent, module.__name__.partition(".")[0]
    files, waiting = {}, [module]
    while waiting:
        each = waiting.pop()
        if each.__name__ in files or not (getattr(each, "__file__", None) or "").endswith(".py"):
            continue
        file, top = Path(each.__file__ or ""), each.__name__.partition(".")[0]
        is_beside = (
            module.__name__.startswith(_PREFIX) and file.is_relative_to(folder / top)
        ) or file == folder / f"{top}.py"
        if top == package or (is_beside and folder.name != "site-packages"):
            files[each.__name__] = file
            waiting += filter(None, map(sys.modules.get, _imported_names(file, each.__package__)))
    return files


def _imported_names(file: Path, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            yield (name := resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{name}.{each.name}" for each in node.names)


def _module_in(file: Path) -> ModuleType:
    """Its folder becomes a package, so that it may also import its neighbours by relative names."""
    code, name = compile(file.read_bytes(), file, "exec"), f"{_PREFIX}{abs(hash(file.parent)):x}"
    sys.modules.setdefault(name, ModuleType(name)).__path__ = [str(file.parent)]
    module = ModuleType(f"{name}.{file.stem}")
    module.__file__, module.__package__, sys.modules[module.__name__] = str(file), name, module
    prefer_neighbours(name)
    exec(code, vars(module))
    return module


def prefer_neighbours(module: str) -> None:
    """The files beside it then hide those of the same names in another home, but no installed module."""
    if not (package := sys.modules.get(module.partition(".")[0])) or not module.startswith(_PREFIX):
        return
    (folder,) = map(Path, package.__path__)
    others = {Path(source).parent for source in _imported if source.endswith(".py")} - {folder}
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    sys.path.sort(key=lambda each: Path(each) in others)
    for top in {each.stem for each in folder.iterdir()} & sys.modules.keys():
        names = [each for each in sys.modules if each.partition(".")[0] == top]
        files = [Path(getattr(sys.modules[name], "__file__", None) or "") for name in names]
        if any(
            file == other / f"{top}.py" or other / top in file.parents for file in files for other in others
        ):
            for name in names:
                del sys.modules[name]
