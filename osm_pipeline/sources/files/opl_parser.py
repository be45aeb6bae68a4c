"""Turns the OPL text that osmium writes into Arrow tables, with no Python loop over elements."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.model.elements import ELEMENTS, TAGS, UNITS_PER_DEGREE
from osm_pipeline.model.keys import MAX_ID, NODE, RELATION, TYPE_NAMES, WAY, make_key
from osm_pipeline.sources.files.element_checks import bad_id

# The letters of the metadata fields that osmium writes between an element's id and its tags.
VERSION_ONLY, WITH_TIME, ALL_METADATA = "vd", "vdt", "vdctiu"
_OSMIUM_METADATA = {VERSION_ONLY: "version", WITH_TIME: "version+timestamp", ALL_METADATA: "all"}

_KIND_OF_LETTER = np.zeros(256, np.int64)
_KIND_OF_LETTER[list(b"nwr")] = NODE, WAY, RELATION
_FIVE_DIGIT_ESCAPE = re.compile(rb"%1[0-9a-f]{4}(?=%)")


def osmium_format(metadata: str, locations_on_ways: bool = False) -> str:
    return f"opl,add_metadata={_OSMIUM_METADATA[metadata]},locations_on_ways={str(locations_on_ways).lower()}"


class Lines:
    """Whole OPL lines from the file that the user knows as `origin`."""

    def __init__(self, text: bytes, metadata: str, origin: str) -> None:
        self._text = pa.py_buffer(text)
        self._bytes = np.frombuffer(text, np.uint8)
        self._fields = {letter: index for index, letter in enumerate("#" + metadata + "T12")}
        self._origin = origin
        # Field n lies between gaps n and n + 1.
        self._gaps = np.concatenate([[-1], np.flatnonzero(self._bytes <= ord(" "))])
        line_ends = np.flatnonzero(self._bytes[self._gaps[1:]] == ord("\n"))
        self._first_field = np.concatenate([[0], line_ends + 1])[:-1]
        self._kinds = _KIND_OF_LETTER[self._bytes[self._gaps[self._first_field] + 1]]

    def elements(self) -> pa.Table:
        """The elements in file order. What is missing or off the globe is NULL; a missing version is 0."""
        ids = self._checked_ids(self._field("#"), self._kinds)
        keys = make_key(self._kinds, ids)
        visible = self._bytes[self._gaps[self._first_field + self._fields["d"]] + 2] == ord("V")
        columns = {
            "key": keys,
            "version": self._field("v").cast(pa.int64()).cast(pa.int32(), safe=False),
            "visible": visible,
            "tags": _tags(self._field("T")),
            **self._locations(),
            **self._references(keys),
        }
        if "c" in self._fields:
            changesets = to_numpy(self._field("c").cast(pa.int64()))
            columns["changeset"] = pa.array(changesets, mask=changesets == 0)
            columns["mapper"] = _null_if_empty(_unescaped(self._field("u")))
        if "t" in self._fields:
            columns["edited_at"] = _null_if_empty(self._field("t")).cast(ELEMENTS.field("edited_at").type)
        return _table(columns, len(keys))

    def lines_beyond_the_basic_plane(self) -> Ints:
        """The lines with an escape that may stand for either of two characters; see `plane_16`."""
        starts = [found.start() for found in _FIVE_DIGIT_ESCAPE.finditer(self._bytes.data)]
        return np.searchsorted(self._gaps[self._first_field], starts).astype(np.int64) - 1

    def nodes_on_ways(self) -> pa.Table:
        """Nodes known only from coordinates written on ways, with no version."""
        _, items = _split(self._field("1", self._kinds == WAY))
        located = items.filter(pc.match_substring_regex(items, "x.+y."))
        parts = pc.split_pattern_regex(pc.binary_replace_slice(located, 0, 1, ""), "[xy]")
        ids, x, y = (pc.list_element(parts, index) for index in range(3))
        keys, first = np.unique(make_key(NODE, to_numpy(ids.cast(pa.int64()))), return_index=True)
        columns = {
            "key": keys,
            "version": np.zeros(len(keys), np.int32),
            "visible": np.ones(len(keys), bool),
            "x": _units(x)[first].astype(np.int32),
            "y": _units(y)[first].astype(np.int32),
        }
        return _table(columns, len(keys))

    def _field(self, name: str, rows: Flags | None = None) -> pa.Array:
        """One field of the chosen lines, without its leading letter."""
        index = (self._first_field if rows is None else self._first_field[rows]) + self._fields[name]
        if not len(index):
            return pa.array([], pa.string())
        # Every second string of this view is a field; the others are the text between them.
        bounds = np.empty(2 * len(index), np.int32)
        bounds[0::2], bounds[1::2] = self._gaps[index] + 2, self._gaps[index + 1]
        view = pa.Array.from_buffers(pa.string(), len(bounds) - 1, [None, pa.py_buffer(bounds), self._text])
        return view.take(np.arange(0, len(bounds), 2, dtype=np.int32))

    def _checked_ids(self, digits: pa.Array, kinds: Ints | int) -> Ints:
        ids: Ints = to_numpy(digits.cast(pa.int64()))
        bad_rows = np.flatnonzero((ids < 0) | (ids > MAX_ID))
        if len(bad_rows):
            index = bad_rows[0]
            kind = kinds if isinstance(kinds, int) else kinds[index]
            raise bad_id(self._origin, TYPE_NAMES[kind], ids[index])
        return ids

    def _locations(self) -> dict[str, pa.Array]:
        """A delete keeps its coordinates too, because some feeds send an edit as a delete."""
        nodes = self._kinds == NODE
        x, y = np.zeros((2, len(nodes)), np.int64)
        x[nodes], y[nodes] = (_units(self._field(field, nodes)) for field in "12")
        located = nodes & (np.abs(x) <= 180 * UNITS_PER_DEGREE) & (np.abs(y) <= 90 * UNITS_PER_DEGREE)
        mask = None if located.all() else ~located
        return {"x": pa.array(x.astype(np.int32), mask=mask), "y": pa.array(y.astype(np.int32), mask=mask)}

    def _references(self, keys: Ints) -> dict[str, pa.Array]:
        ways, relations = self._kinds == WAY, self._kinds == RELATION
        if not (ways | relations).any():
            return {}
        node_counts, nodes = _split(self._field("1", ways))
        if len(nodes) and "x" in nodes[0].as_py():
            nodes = pc.list_element(pc.split_pattern(nodes, "x"), 0)
        member_counts, members = _split(self._field("1", relations))
        parts = pc.split_pattern(members, "@", max_splits=1)
        targets, roles = pc.list_element(parts, 0), pc.list_element(parts, 1)
        letters = pc.index_in(pc.utf8_slice_codeunits(targets, 0, 1), pa.array(["n", "w", "r"]))
        member_kinds = to_numpy(letters).astype(np.int64) + NODE

        counts = np.zeros(len(keys), np.int64)
        counts[ways], counts[relations] = node_counts, member_counts
        of_way = np.repeat(ways, counts)
        refs = np.empty(len(of_way), np.int64)
        refs[of_way] = self._checked_ids(pc.binary_replace_slice(nodes, 0, 1, ""), NODE)
        member_ids = self._checked_ids(pc.binary_replace_slice(targets, 0, 1, ""), member_kinds)
        refs[~of_way] = make_key(member_kinds, member_ids)
        return {
            "refs": arrays.lists_of(arrays.offsets_of(counts), refs),
            "roles": arrays.lists_of(arrays.offsets_of(counts * relations), _unescaped(roles)),
        }


def _table(columns: Mapping[str, object], rows: int) -> pa.Table:
    filled = [columns[f.name] if f.name in columns else pa.nulls(rows, f.type) for f in ELEMENTS]
    return pa.Table.from_arrays(filled, schema=ELEMENTS)


def _units(degrees: pa.Array) -> Ints:
    """Fixed-point coordinates; an empty one comes out far off the globe."""
    values = to_numpy(_null_if_empty(degrees).cast(pa.float64()), 999.0)
    units: Ints = np.rint(values * UNITS_PER_DEGREE).astype(np.int64)
    return units


def _null_if_empty(strings: pa.Array) -> pa.Array:
    empty = to_numpy(pc.binary_length(strings)) == 0
    return pc.if_else(empty, None, strings) if empty.any() else strings


def _split(fields: pa.Array) -> tuple[Ints, pa.Array]:
    """The number of comma-separated items in each field, and all the items."""
    filled = to_numpy(pc.binary_length(fields)) > 0
    offsets, items = arrays.ragged(pc.split_pattern(fields.filter(filled), ","))
    counts = np.zeros(len(fields), np.int64)
    counts[filled] = np.diff(offsets)
    return counts, items


def _tags(fields: pa.Array) -> pa.Array:
    """Maps sorted by key. Of a key given twice, the later value stands."""
    counts, items = _split(fields)
    pairs = pc.split_pattern(items, "=", max_splits=1)
    coded = pc.list_element(pairs, 0).dictionary_encode()
    names = _unescaped(coded.dictionary)
    ranks = np.argsort(to_numpy(pc.sort_indices(names)))
    owners = np.repeat(np.arange(len(counts)), counts)
    place = owners * len(names) + ranks[to_numpy(coded.indices)]
    order = np.argsort(place, kind="stable")
    order = order[np.roll(arrays.starts_of_runs(place[order]), -1)]
    offsets = arrays.offsets_of(np.bincount(owners[order], minlength=len(counts)))
    values = _unescaped(pc.list_element(pairs, 1)).take(order)
    return pa.MapArray.from_arrays(
        offsets.astype(np.int32), names.take(coded.indices.take(order)), values, TAGS
    )


def _unescaped(strings: pa.Array) -> pa.Array:
    escaped = pc.match_substring(strings, "%")
    if not escaped.true_count:
        return strings
    coded = strings.filter(escaped).dictionary_encode()
    plain = pa.array(_unescape_all(coded.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(strings, escaped, plain.take(coded.indices))


def _unescape_all(strings: Sequence[str]) -> list[str]:
    # OPL writes a character as %hex%. OSM text holds no NUL, so one can join the strings.
    pieces = "\0".join(strings).split("%")
    pieces[1::2] = map(_character, pieces[1::2])
    return "".join(pieces).split("\0")


@lru_cache(maxsize=65536)
def _character(code: str) -> str:
    point = int(code, 16)
    return "\ufffd" if point == 0 or 0xD800 <= point < 0xE000 or point > 0x10FFFF else chr(point)
