"""Answers questions about the tags of many elements at once."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.mapping import TagRule, values_of


class Tags:
    """A column of tag maps. A tag is known by its position among all the tags, and -1 means none."""

    def __init__(self, column: pa.ChunkedArray | pa.Array) -> None:
        offsets, pairs = arrays.ragged(column)
        keys, self._values = pairs.flatten()
        coded = keys.dictionary_encode()
        codes = self._tag_codes = to_numpy(coded.indices)
        self.rows = len(offsets) - 1
        self._owners = arrays.owners_of(offsets)
        self._codes = {key: code for code, key in enumerate(coded.dictionary.to_pylist())}
        self._by_code = np.argsort(codes, kind="stable")
        self._code_offsets = arrays.offsets_of(np.bincount(codes, minlength=len(self._codes)))

    def get(self, key: str) -> pa.Array:
        """Each row's value for `key`, or NULL."""
        return self.values_at(self._first_of_each_row(self._with_key(key)))

    def has(self, key: str, *values: str) -> Flags:
        return self.fits({key: list(values)})

    def may_fit(self, rule: TagRule) -> bool:
        """False if no row has any of the rule's keys."""
        return any("*" in key or key in self._codes for key in rule)

    def fits(self, rule: TagRule, ignored: Sequence[str] = ()) -> Flags:
        return self.find(rule, ignored) >= 0

    def find(self, rule: TagRule, ignored: Sequence[str] = ()) -> Ints:
        """Each row's tag that fits the earliest key of `rule`. Key patterns pass over `ignored` keys."""
        found = [arrays.NO_KEYS]
        for key, values in rule.items():
            tags = self._with_key(key) if "*" not in key else self._with_key_like(key, ignored)
            if len(tags) and values != "*":
                codes, texts = self._coded_values
                used, fits = arrays.distinct(codes[tags]), _matcher(*values_of(values))
                verdicts = np.array([fits(texts[code].as_py()) for code in used.tolist()])
                tags = tags[verdicts[np.searchsorted(used, codes[tags])]]
            found.append(tags)
        return self._first_of_each_row(np.concatenate(found))

    def values_at(self, tags: Ints) -> pa.Array:
        return self._values.take(pa.array(tags, mask=tags < 0))

    @cached_property
    def _coded_values(self) -> tuple[Ints, pa.Array]:
        coded = self._values.dictionary_encode()
        return to_numpy(coded.indices), coded.dictionary

    def _with_key(self, key: str) -> Ints:
        code = self._codes.get(key)
        if code is None:
            return arrays.NO_KEYS
        return self._by_code[self._code_offsets[code] : self._code_offsets[code + 1]]

    def _with_key_like(self, pattern: str, ignored: Sequence[str]) -> Ints:
        fits = _matcher(pattern, *(f"!{key}" for key in ignored))
        return np.flatnonzero(np.fromiter(map(fits, self._codes), bool, len(self._codes))[self._tag_codes])

    def _first_of_each_row(self, tags: Ints) -> Ints:
        result = np.full(self.rows, -1)
        result[self._owners[tags[::-1]]] = tags[::-1]  # where a row repeats, NumPy keeps the last value
        return result


@lru_cache(maxsize=512)
def _matcher(*patterns: str) -> Callable[[str], bool]:
    """Whether a text fits one of the patterns, and none of those that start with `!`."""

    def any_of(choices: list[str]) -> str:
        return "|".join(".*".join(map(re.escape, choice.split("*"))) for choice in choices) or "(?!)"

    left_out = any_of([pattern[1:] for pattern in patterns if pattern.startswith("!")])
    wanted = any_of([pattern for pattern in patterns if not pattern.startswith("!")])
    expression = re.compile(rf"(?!(?:{left_out})\Z)(?:{wanted})\Z", re.DOTALL)
    return lru_cache(maxsize=4096)(lambda text: expression.match(text) is not None)
