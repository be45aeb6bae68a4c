"""The mapping file: its shape, its validation and its fingerprint."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import Section, invalid, read_toml

DEFAULT_MAPPING = Path(__file__).with_name("default_mapping.toml")
BUILDER_VERSION = 2
"""Raise it whenever the same elements and mapping would give other rows or views. Stores then reclassify."""
VIEW_COLUMNS = (
    *("feature_key", "osm_type", "osm_id", "subclass", "name", "area_key"),
    *("geom", "area_m2", "length_m", "tags"),
)

Shape = Literal["point", "line", "polygon"]
SHAPES: tuple[Shape, ...] = ("point", "line", "polygon")
ColumnType = Literal["text", "integer", "number", "boolean", "metres", "kmh", "direction"]
TagRule = dict[str, str | list[str]]
Zoom = Annotated[int, Meta(ge=0, le=18)]
OTHER_SUBCLASSES = "*"
_DEFAULT_ZOOM = 14


class Column(Section, frozen=True):
    tag: str
    type: ColumnType


class FeatureClass(Section, frozen=True, omit_defaults=True):
    name: str
    match: Annotated[TagRule, Meta(min_length=1)]
    exclude: TagRule = msgspec.field(default_factory=dict)
    require: TagRule = msgspec.field(default_factory=dict)
    geometry: Annotated[tuple[Shape, ...], Meta(min_length=1)] = SHAPES
    area: bool | TagRule = True
    min_zoom: Zoom | dict[str, Zoom] = _DEFAULT_ZOOM
    columns: dict[str, ColumnType | Column] = msgspec.field(default_factory=dict)

    @property
    def view_name(self) -> str:
        return f"class_{self.name}"

    @property
    def typed_columns(self) -> dict[str, Column]:
        return {
            name: given if isinstance(given, Column) else Column(tag=name, type=given)
            for name, given in self.columns.items()
        }

    @property
    def is_catch_all(self) -> bool:
        """Such a class takes only the elements that no earlier class has."""
        return list(self.match) == ["*"] and not self.require

    @property
    def min_zoom_by_subclass(self) -> dict[str, int]:
        if isinstance(self.min_zoom, int):
            return {OTHER_SUBCLASSES: self.min_zoom}
        return {OTHER_SUBCLASSES: _DEFAULT_ZOOM, **self.min_zoom}


class Mapping(Section, frozen=True, omit_defaults=True):
    classes: Annotated[tuple[FeatureClass, ...], Meta(min_length=1)] = msgspec.field(name="class")
    bookkeeping: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Covers what the file says, not its comments or layout, nor settings that it leaves out."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


def mapping_file(home: Home) -> Path:
    return home.path / (home.settings.mapping or DEFAULT_MAPPING)


def mapping_of(home: Home) -> Mapping:
    return read_mapping(mapping_file(home))


def read_mapping(path: Path) -> Mapping:
    mapping = read_toml(path, Mapping)
    names = [each.name for each in mapping.classes]
    for index, each in enumerate(mapping.classes):
        key = f"class[{index}]"
        if not re.fullmatch("[a-z][a-z0-9_]*", each.name):
            remedy = "Use lower-case letters, digits and underscores, and start with a letter."
            raise invalid(path, f"{key}.name", f"{each.name!r} cannot name a class", remedy)
        if each.name in names[:index]:
            raise invalid(path, f"{key}.name", f"{each.name!r} is used twice", "Merge or rename one class.")
        for part in ("match", "exclude", "require", "area"):
            if isinstance(rule := getattr(each, part), dict):
                _check_rule(path, f"{key}.{part}", rule)
        for subclass in each.min_zoom_by_subclass:
            if "*" in subclass and subclass != OTHER_SUBCLASSES:
                remedy = 'List each subclass by its whole name. "*" alone stands for all the others.'
                raise invalid(path, f"{key}.min_zoom", f"{subclass!r} is a pattern", remedy)
        taken = set(VIEW_COLUMNS)
        for column in each.columns:
            if not column or column.lower() in taken:
                remedy = f'Name it yourself: my_column = {{ tag = "{column}", type = "text" }}.'
                raise invalid(path, f"{key}.columns.{column}", "the view has that column already", remedy)
            taken.add(column.lower())
    return mapping


def values_of(values: str | list[str]) -> list[str]:
    return [values] if isinstance(values, str) else values


def _check_rule(path: Path, key: str, rule: TagRule) -> None:
    for tag, values in rule.items():
        if all(value.startswith("!") for value in values_of(values)):
            raise invalid(path, f"{key}.{tag}", "no value can fit", 'List values, or start with "*".')
