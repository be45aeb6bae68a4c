"""Spares a process the slow import of pandas, which pyarrow makes on first use if it can."""

import sys


class _RefusePandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This process does without pandas.", name=name)


def do_without_pandas() -> None:
    """Only for a process of our own, which runs no code of the user's."""
    sys.meta_path.insert(0, _RefusePandas())
