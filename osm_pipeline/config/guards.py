"""The part of `osm_pipeline.toml` that limits what one diff may change."""

from typing import Annotated, Literal

from msgspec import Meta, field

from osm_pipeline.config.toml_file import Section

Action = Literal["hold", "quarantine", "alert"]
_Count = Annotated[int, Meta(ge=0)]
_Amount = Annotated[float, Meta(ge=0)]
_KINDS_OF_CHANGE = ("created", "deleted", "geometry", "tags")


class ClassGuard(Section, frozen=True):
    max_deleted: _Count | None = None
    max_deleted_percent: _Amount | None = None
    max_changed: _Count | None = None
    max_changed_percent: _Amount | None = None
    action: Action | None = None


class Watch(Section, frozen=True):
    """A feature is watched if it meets every condition that is given, before the diff or after it."""

    name: str | None = None
    features: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    tags: dict[str, str | list[str]] = field(default_factory=dict)
    areas: tuple[str, ...] = ()
    mappers: tuple[str, ...] = ()
    changes: Annotated[tuple[str, ...], Meta(min_length=1)] = _KINDS_OF_CHANGE
    action: Action | None = None

    def __post_init__(self) -> None:
        if not (self.features or self.classes or self.tags or self.areas or self.mappers):
            raise ValueError("a watch needs `features`, `classes`, `tags`, `areas` or `mappers`")
        for kind in self.changes:
            if kind not in _KINDS_OF_CHANGE and not kind.startswith("tag:"):
                raise ValueError(f"`changes` takes {', '.join(_KINDS_OF_CHANGE)} and tag:KEY, not {kind!r}")


class Guards(Section, frozen=True):
    action: Action = "hold"  # for each guard that has none of its own
    area_lost: bool = False
    max_move_metres: _Amount | None = None
    classes: dict[str, ClassGuard] = field(default_factory=dict)
    watch: tuple[Watch, ...] = ()
