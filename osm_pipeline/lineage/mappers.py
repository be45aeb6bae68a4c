"""Mappers' names as the store keeps them: as they are, as pseudonyms, or not at all."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home
from osm_pipeline.store.writer import Store

_FORGOTTEN = "forgotten mappers"


def with_kept_mappers(store: Store, rows: pa.Table) -> pa.Table:
    """Every name passes through here once, on its way into the store."""
    if _FORGOTTEN not in store.kept:
        store.kept[_FORGOTTEN] = {digest for (digest,) in store.rows("FROM internal.forgotten_mapper")}
    policy, forgotten = store.home.settings.history.mappers, store.kept[_FORGOTTEN]
    if policy == "keep" and not forgotten:
        return rows
    if policy == "drop":
        return arrays.with_columns(rows, mapper=pa.nulls(len(rows), pa.string()))
    coded = arrays.contiguous(rows["mapper"]).dictionary_encode()
    names = coded.dictionary.to_pylist()
    kept = [
        None if _digest(pseudonym) in forgotten else name if policy == "keep" else pseudonym
        for name, pseudonym in zip(names, pseudonyms_of(store.home, names), strict=True)
    ]
    return arrays.with_columns(rows, mapper=pa.array(kept, pa.string()).take(coded.indices))


def spellings_of(home: Home, mapper: str) -> list[str]:
    """The name, and the pseudonym under which the store may have it."""
    return [mapper, *pseudonyms_of(home, [mapper] if home.pseudonym_file.exists() else [])]


def never_keep(store: Store, mapper: str) -> bool:
    """Takes a name or a pseudonym. Returns whether it is new to the list."""
    digests = [*map(_digest, [mapper, *pseudonyms_of(store.home, [mapper])])]
    store.kept.pop(_FORGOTTEN, None)
    sql = "INSERT INTO internal.forgotten_mapper SELECT unnest(?) EXCEPT FROM internal.forgotten_mapper"
    return bool(store.value(sql, [digests if mapper.startswith("mapper-") else digests[1:]]))


def pseudonyms_of(home: Home, names: Iterable[str]) -> list[str]:
    secret = _secret(home) if (names := list(names)) else b""
    return [f"mapper-{hmac.digest(secret, name.encode(), 'sha256')[:6].hex()}" for name in names]


def _digest(pseudonym: str) -> str:
    return hashlib.sha256(pseudonym.encode()).hexdigest()


def _secret(home: Home) -> bytes:
    """Kept outside the store, or any reader of the published copy could test names against pseudonyms."""
    if not home.pseudonym_file.exists():
        with atomic_write(home.pseudonym_file) as temporary:
            temporary.touch(0o600)
            temporary.write_text(secrets.token_hex(32))
    return home.pseudonym_file.read_bytes()
