"""The record of what a regional store cannot know, because it lay outside when the region was cut."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.store.writer import Store

_KINDS = ("parts", "near_parts", "arrivals")


@dataclass(frozen=True)
class Unknowns:
    """Ascending keys. A part counts only while it is missing, so none need be removed when it comes."""

    parts: Ints  # elements that a stored one came to use, and that the store never held
    near_parts: Ints  # those of the parts whose way came near the region before that edit
    arrivals: Ints  # old elements that came from outside, without what uses them

    @classmethod
    def of(cls, store: Store) -> Self:
        if cls not in store.kept:
            rows = store.arrow("FROM internal.region_unknown")
            keys, kinds = to_numpy(rows["key"]), to_numpy(rows["kind"])
            store.kept[cls] = cls(*(arrays.distinct(keys[kinds == kind]) for kind in _KINDS))
        unknowns: Self = store.kept[cls]
        return unknowns

    def only(self, keys: Ints) -> "Unknowns":
        return Unknowns(
            *(each[arrays.among(each, keys)] for each in (self.parts, self.near_parts, self.arrivals))
        )

    def add_to(self, store: Store) -> Ints:
        """Returns the keys that are news to the store."""
        known, news, merged = self.of(store), [], []
        for kind in _KINDS:
            ours, theirs = getattr(self, kind), getattr(known, kind)
            news.append(added := ours[~arrays.among(ours, theirs)])
            merged.append(arrays.distinct(theirs, added))
            store.append("internal.region_unknown", pa.table({"key": added, "kind": [kind] * len(added)}))
        store.kept[Unknowns] = Unknowns(*merged)
        return arrays.distinct(*news)

    def replace_in(self, store: Store) -> None:
        store.execute("DELETE FROM internal.region_unknown")
        store.kept[Unknowns] = NOTHING_UNKNOWN
        self.add_to(store)


NOTHING_UNKNOWN = Unknowns(arrays.NO_KEYS, arrays.NO_KEYS, arrays.NO_KEYS)
