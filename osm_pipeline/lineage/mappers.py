"""Mappers' names as the home keeps them: as they are, as pseudonyms, or not at all."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home
from osm_pipeline.lineage.removal_list import Removal, read_removals

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store

FORGOTTEN = "[forgotten]"
_PSEUDONYM = re.compile(r"mapper-[0-9a-f]{12}")
# A letter or digit, except in the scripts that put no spaces between words: Thai to Khmer, and East Asia's.
_LETTER = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af]"
_OUTSIDE_WORDS = re.compile(rf"(?<!{_LETTER})|(?!{_LETTER})")


class Names:
    """Applies `history.mappers`, and knows the forgotten mappers by their digests alone.

    A name's own digest needs no pseudonym key, so it works in any home. That of a mention finds the name
    within a text, in any case.
    """

    def __init__(self, home: Home, removals: Iterable[Removal]) -> None:
        self._home, self.policy = home, home.settings.history.mappers
        self.forgotten = frozenset(each for each in removals if each.kind != "version")
        self._salts = sorted({each.salt for each in self.forgotten if each.salt})
        self._mentions = {each.subject for each in self.forgotten if each.kind == "mention"}
        self._lengths = sorted({each.number for each in self.forgotten if each.number}, reverse=True)
        self.without_mentions = lru_cache(1 << 16)(self._without_mentions)  # most tags repeat

    @classmethod
    def of(cls, home: Home) -> "Names":
        return cls(home, read_removals(home).removals)

    def kept(self, mapper: str | None) -> str | None:
        """What may be written for this mapper. A second pass changes nothing."""
        if mapper is None or self.policy == "drop" or self.is_forgotten(mapper):
            return None
        return mapper if self.policy == "keep" else self._pseudonym(mapper)

    def kept_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        """An OSM changeset's tags. One whose key has a name is left out."""
        clean = self.without_mentions
        return {key: clean(text) for key, text in tags.items() if clean(key) == key}

    def is_forgotten(self, mapper: str) -> bool:
        salts = ["", *self._salts] if self.forgotten else []
        return any(not self.forgotten.isdisjoint(self._identities(mapper, salt)) for salt in salts)

    def removals_for(self, mapper: str) -> set[Removal]:
        """What the list needs in order to forget this name or pseudonym."""
        self._salts = self._salts or [secrets.token_hex(16)]
        salt, spellings = self._salts[0], {*self.spellings(mapper), mapper.lower(), quote(mapper)}
        mentions = {Removal("mention", _digest(salt, _folded(each)), len(each), salt) for each in spellings}
        # Without a salt, as in store format 2, a pseudonym's digest is all that is known of its mapper.
        return mentions | self._identities(mapper, "" if _PSEUDONYM.fullmatch(mapper) else salt)

    def spellings(self, mapper: str) -> list[str]:
        """The name, and the pseudonym under which the store may have it."""
        return [mapper, self._pseudonym(mapper)] if self._home.pseudonym_file.exists() else [mapper]

    def _identities(self, mapper: str, salt: str) -> set[Removal]:
        return {Removal("name", _digest(salt, each), salt=salt) for each in self.spellings(mapper)}

    def _pseudonym(self, mapper: str) -> str:
        if _PSEUDONYM.fullmatch(mapper):
            return mapper
        return f"mapper-{hmac.digest(self._key, mapper.encode(), 'sha256')[:6].hex()}"

    @cached_property
    def _key(self) -> bytes:
        """Kept outside the store, or any reader of the published copy could test names against pseudonyms."""
        file = self._home.pseudonym_file
        if not file.exists():
            (locks := self._home.path / "locks").mkdir(exist_ok=True)
            with FileLock(locks / "key.lock"):  # the changeset feed is read without the store's lock
                if not file.exists():
                    with atomic_write(file) as temporary:
                        temporary.touch(0o600)
                        temporary.write_text(secrets.token_hex(32))
        return file.read_bytes()

    def _without_mentions(self, text: str) -> str:
        if not self._lengths:
            return text
        folded, parts, done = _folded(text), [], 0
        edges = dict.fromkeys(found.start() for found in _OUTSIDE_WORDS.finditer(text))
        for start in edges:
            if text.startswith(FORGOTTEN, start):
                parts.append(text[done : (done := max(done, start + len(FORGOTTEN)))])
            for end in (start + length for length in self._lengths):
                if start >= done and end in edges and self._is_mention(folded[start:end]):
                    parts += [text[done:start], FORGOTTEN]
                    done = end
        return "".join([*parts, text[done:]])

    def _is_mention(self, folded: str) -> bool:
        return any(_digest(salt, folded) in self._mentions for salt in self._salts)


def with_kept_mappers(store: "Store", rows: "pa.Table") -> "pa.Table":
    """Every name passes through here on its way into the store."""
    import pyarrow as pa

    from osm_pipeline._util import arrays

    names = Names.of(store.home)
    if names.policy == "keep" and not names.forgotten:
        return rows
    coded = arrays.contiguous(rows["mapper"]).dictionary_encode()
    kept = pa.array(map(names.kept, coded.dictionary.to_pylist()), pa.string())
    return arrays.with_columns(rows, mapper=kept.take(coded.indices))


def spellings_of(home: Home, mapper: str) -> list[str]:
    return Names(home, ()).spellings(mapper)


def _digest(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt}{text}".encode(errors="replace")).hexdigest()


def _folded(text: str) -> str:
    """In one case, and with every character in its place."""
    return text.lower() if text.isascii() else "".join(each.casefold()[0] for each in text)
