"""Reads the XML that osmium is not trusted with, one element at a time. See `plain_xml`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar
from xml.parsers import expat

import pyarrow as pa

from osm_pipeline.errors import BadInput
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import MAX_ID, NODE, RELATION, WAY, label, make_key
from osm_pipeline.sources.files import xml_values
from osm_pipeline.sources.files.element_checks import bad_id, unlocated
from osm_pipeline.sources.files.file_type import OVERPASS_QUERY, OsmFile, chunks_of, unreadable

T = TypeVar("T")

_KINDS = {"node": NODE, "way": WAY, "relation": RELATION}
_SECTIONS = ("create", "modify", "delete")
_MAX_TEXT_BYTES = 1024  # osmium's limit, so that an extract is treated alike in every format
_CUT_SHORT = {
    expat.errors.XML_ERROR_NO_ELEMENTS,
    expat.errors.XML_ERROR_UNCLOSED_TOKEN,
    expat.errors.XML_ERROR_PARTIAL_CHAR,
}
_ENCODING_ERRORS = {expat.errors.XML_ERROR_UNKNOWN_ENCODING, expat.errors.XML_ERROR_INCORRECT_ENCODING}
_MEND = "Mend that line, or export the file again."


@dataclass(slots=True)
class Element:
    """The columns of ELEMENTS, and what editors and Overpass add to them."""

    key: int
    version: int | None  # None if it is given but cannot be read
    visible: bool
    changeset: int | None
    mapper: str | None
    edited_at: datetime | None
    x: int | None
    y: int | None
    edited: bool  # an editor marked it as changed
    tags: dict[str, str] = field(default_factory=dict)
    refs: list[int] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    located_nodes: dict[int, tuple[int, int]] = field(default_factory=dict)  # by key
    drawn_ways: list[int] = field(default_factory=list)  # keys of members given as bare coordinates
    outlined: bool = False  # it has a <center> or <bounds>


def table_of(elements: Iterable[Element]) -> pa.Table:
    rows = list(elements)
    columns = {name: [getattr(row, name) for row in rows] for name in ELEMENTS.names}
    columns["tags"] = [sorted(tags.items()) for tags in columns["tags"]]
    return pa.Table.from_pydict(columns, ELEMENTS)


class XmlReader:
    """With `strict`, any value that cannot be read is refused. Without it, only what leaves unclear which
    element is meant, what it is made of or whether it exists; other such values come out as None.
    """

    def __init__(self, file: OsmFile, *, strict: bool) -> None:
        self.from_overpass = False
        self._file, self._strict = file, strict
        self._open: list[str] = []  # the names of the XML elements that have not ended
        self._element: Element | None = None
        self._finished: list[Element] = []
        self._skipped_depth = 0
        self._remark: list[str] = []
        self._parser = expat.ParserCreate()
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end

    def batches(self) -> Iterator[list[Element]]:
        """The elements in file order. One that an editor deleted is not `visible`."""
        for chunk in chunks_of(self._file):
            yield self._parsed(chunk)
        yield self._parsed(b"")

    def _parsed(self, chunk: bytes) -> list[Element]:
        origin = self._file.origin
        try:
            self._parser.Parse(chunk, not chunk)
        except (LookupError, ValueError):  # Python's own verdict on an encoding that expat does not know
            raise _bad_encoding(origin) from None
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            if reason in _ENCODING_ERRORS:
                raise _bad_encoding(origin) from None
            if reason in _CUT_SHORT:
                raise unreadable(origin, f"XML ends at line {error.lineno} before it is complete") from None
            raise BadInput(
                f"{origin} breaks the rules of XML at line {error.lineno}, "
                f"column {error.offset + 1}: {reason}.",
                f"{_MEND} Write & as &amp; and < as &lt;, and save as UTF-8.",
            ) from None
        finished, self._finished = self._finished, []
        return finished

    def _doctype(self, _name: str, system_id: str | None, _public_id: str | None, has_subset: bool) -> None:
        if system_id or has_subset:
            raise BadInput(
                f"{self._file.origin} has a DOCTYPE that can define entities, which are not supported.",
                "Remove the DOCTYPE, and write out any entities of its own.",
            )

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if self._skipped_depth:
            if name in _KINDS and self._open[self._skipped_depth - 1] not in _KINDS:
                raise self._misplaced(name)
        elif self._element:
            self._start_part(self._element, name, attributes)
        elif not self._open:
            self._start_root(attributes)
        elif name in _KINDS:
            self._start_element(name, attributes)
        elif len(self._open) > 1:
            raise self._misplaced(name)
        elif not (name in _SECTIONS and self._file.is_change):
            self.from_overpass |= "osm_base" in attributes
            self._skipped_depth = len(self._open) + 1
            if name in ("remark", "error"):
                self._parser.CharacterDataHandler = self._remark.append
        self._open.append(name)

    def _end(self, name: str) -> None:
        if self._skipped_depth == len(self._open):
            self._skipped_depth = 0
            self._end_remark(name)
        elif self._element and name in _KINDS:
            self._finished.append(self._element)
            self._element = None
        self._open.pop()

    def _end_remark(self, name: str) -> None:
        """A server that fails midway says so, and then closes the file as if it were whole."""
        self._parser.CharacterDataHandler = None
        remark = "".join(self._remark).strip()
        self._remark.clear()
        if name == "error" or "error" in remark:
            server = "the server" if name == "error" else "Overpass"
            raise BadInput(
                f"{self._file.origin} is incomplete: {server} gave up, "
                f"and says so at line {self._parser.CurrentLineNumber}.",
                "Ask for a smaller area, or raise [timeout:] and [maxsize:] in an Overpass query.",
            )

    def _start_root(self, attributes: dict[str, str]) -> None:
        self.from_overpass = "Overpass" in attributes.get("generator", "")
        if (version := attributes.get("version", "0.6")) != "0.6":
            raise BadInput(
                f"{self._file.origin} is in version {version[:20]!r} of the OSM format, not 0.6.",
                "Export it again with a current program.",
            )

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        action, visible = attributes.get("action"), attributes.get("visible", "true")
        if action == "delete" and not self._file.is_change and attributes.get("id", "").startswith("-"):
            self._skipped_depth = len(self._open) + 1  # It was drawn and deleted again, so it never existed.
            return
        key = make_key(_KINDS[name], self._id(name, attributes, "id"))
        if visible not in ("true", "false"):
            raise self._fault(f"{label(key)} has visible={visible[:40]!r}, which is neither true nor false")
        location = xml_values.location(attributes) if name == "node" else None
        moment = self._value(key, attributes, "timestamp", xml_values.timestamp)
        self._element = Element(
            key=key,
            version=self._value(key, attributes, "version", xml_values.version)
            if "version" in attributes
            else 0,
            visible=visible == "true" and "delete" not in (action, self._open[-1]),
            changeset=self._value(key, attributes, "changeset", xml_values.changeset) or None,
            mapper=attributes.get("user") or None,
            edited_at=moment if moment and moment.timestamp() > 0 else None,
            x=location[0] if location else None,
            y=location[1] if location else None,
            edited=action is not None,
        )

    def _start_part(self, element: Element, name: str, attributes: dict[str, str]) -> None:
        match self._open[-1], name:
            case "node" | "way" | "relation", "tag":
                element.tags[self._text(element, attributes, "k")] = self._text(element, attributes, "v")
            case "way", "nd":
                element.refs.append(self._id("node", attributes, "ref"))
                self._locate(element, make_key(NODE, element.refs[-1]), attributes)
            case "relation", "member":
                if (type_name := attributes.get("type", "")) not in _KINDS:
                    raise self._fault(f"a member of {label(element.key)} is not a node, way or relation")
                element.refs.append(make_key(_KINDS[type_name], self._id(type_name, attributes, "ref")))
                element.roles.append(self._text(element, attributes, "role"))
                if type_name == "node":
                    self._locate(element, element.refs[-1], attributes)
            case "member", "nd":
                if element.drawn_ways[-1:] != element.refs[-1:]:
                    element.drawn_ways.append(element.refs[-1])
            case "way" | "relation", "center" | "bounds" | "bbox":
                element.outlined |= name != "bbox"
            case _:
                raise self._misplaced(name)

    def _locate(self, element: Element, key: int, attributes: dict[str, str]) -> None:
        if "lat" in attributes and not self._file.is_change:
            if not (location := xml_values.location(attributes)):
                raise unlocated(self._file.origin, key)
            element.located_nodes[key] = location

    def _id(self, type_name: str, attributes: dict[str, str], name: str) -> int:
        if name not in attributes:
            raise self._fault(f"a {type_name} is given without its id")
        osm_id = xml_values.integer(attributes[name])
        if osm_id is None:
            raise self._fault(f"the {type_name} id {attributes[name][:40]!r} is not a number that OSM uses")
        if not 0 <= osm_id <= MAX_ID:
            raise bad_id(self._file.origin, type_name, osm_id)
        return osm_id

    def _value(
        self, key: int, attributes: dict[str, str], name: str, parse: Callable[[str], T | None]
    ) -> T | None:
        if name not in attributes:
            return None
        value = parse(attributes[name])
        if value is None and self._strict:
            raise self._fault(f"{label(key)} has the {name} {attributes[name][:40]!r}, which is not valid")
        return value

    def _text(self, element: Element, attributes: dict[str, str], name: str) -> str:
        text = attributes.get(name, "")
        if self._strict and len(text.encode()) > _MAX_TEXT_BYTES:
            raise self._fault(f"{label(element.key)} has a tag or role of more than 1,024 bytes")
        return text

    def _misplaced(self, name: str) -> BadInput:
        return self._fault(f"<{name[:40]}> does not belong inside <{self._open[-1][:40]}>")

    def _fault(self, fault: str) -> BadInput:
        return BadInput(
            f"{self._file.origin}, line {self._parser.CurrentLineNumber}: {fault}.",
            OVERPASS_QUERY if self.from_overpass else _MEND,
        )


def _bad_encoding(origin: str) -> BadInput:
    return BadInput(
        f"{origin} declares a text encoding that is not supported, or that it does not use.",
        'Save it as UTF-8, with encoding="UTF-8" in its first line.',
    )
