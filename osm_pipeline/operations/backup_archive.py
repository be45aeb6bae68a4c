"""A backup's folder as one tar object, so that object storage has all of it or nothing."""

import hashlib
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from osm_pipeline._util.object_storage import ObjectUrl, chunks_of
from osm_pipeline.errors import TryLater

_MOST_MANIFEST_BYTES = 1 << 20


def upload(folder: Path, names: Sequence[str], url: ObjectUrl) -> None:
    """Packs the files as they are sent, in this order, and then reads the object back."""
    sent = hashlib.sha256()

    def chunks() -> Iterator[bytes]:
        for chunk in _packed(folder, names):
            sent.update(chunk)
            yield chunk

    url.upload(chunks(), sum((folder / name).stat().st_size for name in names))
    with url.open() as file:
        if hashlib.file_digest(file, "sha256").digest() != sent.digest():
            raise TryLater(
                f"{url} does not read back as it was sent.", "Do not rely on it, and back up again."
            )


def first_file(url: ObjectUrl, name: str) -> bytes | None:
    """The archive's first file, if it has that name. The rest is not fetched."""
    try:
        with url.open() as file, tarfile.open(fileobj=file, mode="r|") as archive:
            first = archive.next()
            if first and first.name == name and first.isfile() and first.size <= _MOST_MANIFEST_BYTES:
                return content.read() if (content := archive.extractfile(first)) else None
    except tarfile.TarError:
        pass
    return None


def download(url: ObjectUrl, names: Sequence[str], folder: Path) -> None:
    """Unpacks the named files alone. Damage leaves some missing or short, for the caller to find."""
    try:
        with url.open() as file, tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                if member.name in names and member.isfile() and (content := archive.extractfile(member)):
                    (target := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                    target.touch(member.mode & 0o666 | 0o600)
                    with target.open("wb") as written:
                        shutil.copyfileobj(content, written)
    except tarfile.TarError:
        pass


def _packed(folder: Path, names: Sequence[str]) -> Iterator[bytes]:
    """`tarfile` can only push into a file, and obstore pulls."""
    for name in names:
        stat, member = (folder / name).stat(), tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = stat.st_size, stat.st_mode & 0o777, int(stat.st_mtime)
        yield member.tobuf()
        yield from chunks_of(folder / name)
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
