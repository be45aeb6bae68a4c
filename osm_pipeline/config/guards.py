"""The part of `osm_pipeline.toml` that limits what one diff may change."""

from typing import Annotated, Literal

from msgspec import Meta, field

from osm_pipeline.config.toml_file import Section

Action = Literal["hold", "quarantine", "alert"]
_Count = Annotated[int, Meta(ge=0)]
_Amount = Annotated[float, Meta(ge=0)]
_KINDS_OF_CHANGE = ("created", "deleted", "geometry", "tags")


class ClassGuard(Section, frozen=True):
    """What one diff may do to a class. The name `"*"` stands for each class without limits of its own."""

    max_deleted: Annotated[_Count | None, "How many features may be deleted, or leave the class."] = None
    max_deleted_percent: Annotated[_Amount | None, "The same, as a share of the class."] = None
    max_changed: Annotated[_Count | None, "How many features may be modified or deleted."] = None
    max_changed_percent: Annotated[_Amount | None, "The same, as a share of the class."] = None
    action: Annotated[Action | None, "Unset, it is `guards.action`."] = None


class Watch(Section, frozen=True):
    """A feature is watched if it meets every condition that is given, before the diff or after it."""

    name: Annotated[str | None, "What the guard is called in messages."] = None
    features: Annotated[tuple[str, ...], "It is one of these, such as `way/123`."] = ()
    classes: Annotated[tuple[str, ...], "It has one of these classes."] = ()
    tags: Annotated[
        dict[str, str | list[str]],
        'It has all of these tags. A value is written as in the mapping, so `"*"` means any.',
    ] = field(default_factory=dict)
    areas: Annotated[
        tuple[str, ...],
        "It intersects one of these: a feature such as a boundary, an input's shapes, or `INPUT/KEY`.",
    ] = ()
    mappers: Annotated[
        tuple[str, ...],
        "One of these mappers edited it or a part of it. Geofabrik's public diffs name no mappers, and this "
        "never fires for a reload.",
    ] = ()
    changes: Annotated[
        tuple[str, ...],
        Meta(min_length=1),
        "The changes that count. `tag:KEY` counts a change of that one tag.",
    ] = _KINDS_OF_CHANGE
    action: Annotated[Action | None, "Unset, it is `guards.action`."] = None

    def __post_init__(self) -> None:
        if not (self.features or self.classes or self.tags or self.areas or self.mappers):
            raise ValueError("a watch needs `features`, `classes`, `tags`, `areas` or `mappers`")
        for kind in self.changes:
            if kind not in _KINDS_OF_CHANGE and not kind.startswith("tag:"):
                raise ValueError(f"`changes` takes {', '.join(_KINDS_OF_CHANGE)} and tag:KEY, not {kind!r}")


class Guards(Section, frozen=True):
    """Guards judge each diff and reload before it commits. Only the limit on reloads is on by default."""

    action: Annotated[Action, "What happens when a guard fires, unless it has an action of its own."] = "hold"
    area_lost: Annotated[bool, "Whether to fire when an administrative area would be gone."] = False
    max_move_metres: Annotated[
        _Amount | None, "Fire when a node of a feature would move further than this."
    ] = None
    max_reload_deleted_percent: Annotated[
        _Amount,
        "A reload, or a repair from an extract, waits for `resume` if it would delete more than this share "
        "of the features that are nodes, ways or relations, and either all of them or at least ten. Those "
        "that go because you changed the region do not count. With 100, none waits.",
    ] = 10
    classes: dict[str, ClassGuard] = field(default_factory=dict)
    watch: tuple[Watch, ...] = ()
