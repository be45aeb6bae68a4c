"""The record of what a regional store cannot know, because it lay outside when the region was cut."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.store.live import Store

_KINDS = ("parts", "near_parts", "arrivals")


@dataclass(frozen=True)
class Unknowns:
    """Ascending keys. A part counts only while it is missing, so none need be removed when it comes."""

    parts: Ints  # elements that a stored one came to use, and that the store never held
    near_parts: Ints  # those of the parts whose way came near the region before that edit
    arrivals: Ints  # old elements that came from outside, without what uses them

    @classmethod
    def read(cls, store: Store) -> Self:
        rows = store.arrow("FROM internal.region_unknown")
        keys, kinds = to_numpy(rows["key"]), to_numpy(rows["kind"])
        return cls(*(arrays.distinct(keys[kinds == kind]) for kind in _KINDS))

    def only(self, keys: Ints) -> "Unknowns":
        return Unknowns(
            *(each[arrays.among(each, keys)] for each in (self.parts, self.near_parts, self.arrivals))
        )

    def add_to(self, store: Store, known: "Unknowns") -> tuple["Unknowns", Ints]:
        """`known` are the store's. Returns those that it has afterwards, and the keys that are news to it."""
        news, merged = [], []
        for kind in _KINDS:
            ours, theirs = getattr(self, kind), getattr(known, kind)
            news.append(added := ours[~arrays.among(ours, theirs)])
            merged.append(arrays.distinct(theirs, added))
            store.append("internal.region_unknown", pa.table({"key": added, "kind": [kind] * len(added)}))
        return Unknowns(*merged), arrays.distinct(*news)

    def replace_in(self, store: Store) -> None:
        store.execute("DELETE FROM internal.region_unknown")
        self.add_to(store, NOTHING_UNKNOWN)


NOTHING_UNKNOWN = Unknowns(arrays.NO_KEYS, arrays.NO_KEYS, arrays.NO_KEYS)
