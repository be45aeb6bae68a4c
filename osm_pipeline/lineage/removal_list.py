"""What `redact` and `forget` have removed, in terms that do not repeat it. It imports nothing slow.

The list is kept twice. The home's file outlives a store that is lost or replaced, and the store's table goes
with a copy of the store into another home. Each writer gives either what only the other has.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import msgspec

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.model.keys import parse_reference

RedactedVersions = Mapping[int, Collection[int]]  # by the element's key


class Removal(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    """A version of an element, or one of the digests by which `Names` knows a forgotten mapper."""

    kind: Literal["version", "name", "mention"]
    subject: str  # the element, such as way/123, or the digest
    number: int = 0  # the version, or the length of the mention
    salt: str = ""


class Request(msgspec.Struct, frozen=True):
    """What the change set of a removal will say."""

    actor: str | None = None
    note: str | None = None


class RemovalList(msgspec.Struct, frozen=True):
    removals: tuple[Removal, ...] = ()
    unfinished: Request | None = None


def read_removals(home: Home) -> RemovalList:
    try:
        return msgspec.json.decode(home.removals_file.read_bytes(), type=RemovalList)
    except (FileNotFoundError, NotADirectoryError):
        return RemovalList()
    except msgspec.DecodeError as error:
        raise BadInput(
            f"{home.removals_file} is damaged: {error}.",
            "Delete it, and run `osm-pipeline refresh`, which writes it again from the store's own list.",
        ) from None


def write_removals(home: Home, removals: Iterable[Removal], unfinished: Request | None) -> RemovalList:
    """For the holder of the writer's lock."""
    listed = RemovalList(tuple(sorted({*removals})), unfinished)
    with atomic_write(home.removals_file) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(listed)))
    return listed


def unfinished_removal(home: Home) -> str | None:
    """In words for a monitor."""
    if not read_removals(home).unfinished:
        return None
    return (
        "A removal by `redact` or `forget` is not finished, so some files may still have the text. "
        "`osm-pipeline refresh` finishes it."
    )


def has_text_to_keep_out(home: Home) -> bool:
    """Whether a file from upstream may have something that the home must not."""
    return home.settings.history.mappers != "keep" or home.removals_file.exists()


def versions_in(removals: Iterable[Removal]) -> RedactedVersions:
    found = defaultdict(list)
    for each in removals:
        if each.kind == "version":
            found[parse_reference(each.subject)].append(each.number)
    return dict(found)
