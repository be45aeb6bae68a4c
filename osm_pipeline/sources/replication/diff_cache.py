"""A home's downloaded diffs. Homes in one folder take them from each other, so that each is downloaded once.

Each home keeps its own copies, so nothing outside a home has to be pruned or cleaned after a removal. Beside
a diff lies a *label*, which says for which login and which state of the feed it was fetched, and then its
hash and its version on the server. The label is locked while the diff is on its way.
"""

import fcntl
import glob
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from osm_pipeline._util.files import is_locked, move_durably, scratch_file, sha256_of, writing_in
from osm_pipeline.sources.location import folder_name
from osm_pipeline.sources.replication.gzip_checks import verify_diff
from osm_pipeline.sources.replication.retry import FailedAttempt, FeedOptions

# It fills the file, and calls the function whenever bytes arrive. It gives the diff's version, or None if the
# server does not have it.
Download = Callable[[Path, Callable[[], None]], str | None]
Probe = Callable[[], str | None]  # gives the same without the download

_ABANDONED_AFTER_SECONDS = 24 * 3600
_LOOK_SECONDS, _TURN_SECONDS = 0.02, 2
_DIFF, _LABEL = ".osc.gz", ".label"


class DiffCache:
    def __init__(self, cache: Path, feed: str, options: FeedOptions) -> None:
        self._folder = cache / "diffs" / folder_name(feed)
        self._options = options

    def get(
        self, sequence: int, name: str, origin: str | None, probe: Probe, download: Download
    ) -> Path | None:
        """A verified diff. Only homes that give the same `origin` share one, and without it none do."""
        diff, limit = self._diff(sequence), self._options.max_unpacked_bytes
        with writing_in(self._folder):
            with suppress(FileNotFoundError, FailedAttempt):  # An absent or damaged copy is fetched again.
                verify_diff(diff, name, limit)
                return diff
            with scratch_file(self._folder) as scratch, ExitStack() as stack:
                label, copied = self._copy_or_announce(_label_of(diff), origin, probe, scratch, stack)
                if (version := copied or download(scratch, lambda: os.utime(label))) is None:
                    return None
                verify_diff(scratch, name, limit)
                os.write(label, f" {sha256_of(scratch)} {version}".encode())
                move_durably(scratch, diff)
        return diff

    def forget(self, sequence: int) -> None:
        """The label stays, so that the next copy comes from the server."""
        self._diff(sequence).unlink(missing_ok=True)

    def _diff(self, sequence: int) -> Path:
        return self._folder / f"{sequence:09d}{_DIFF}"

    def _copy_or_announce(
        self, own: Path, origin: str | None, probe: Probe, scratch: Path, stack: ExitStack
    ) -> tuple[int, str | None]:
        """Waits for a neighbour that is downloading it. Gives the open label, and a copy's version."""
        homes, refused = self._options.neighbourhood, {own}
        if not homes or not origin or len(_words(own)) > 1:  # a home that had the diff has found it wanting
            return stack.enter_context(_labelled(own, origin or "-")), None
        pattern = "/".join(["*", *own.relative_to(homes).parts[1:]])
        while True:
            with _turn(homes):
                found = {homes / each for each in glob.glob(pattern, root_dir=homes)}  # noqa: PTH207 (Path's may raise)
                others = [each for each in found - refused if _words(each)[:1] == [origin]]
                # In this order, since a download may end in between.
                is_coming = any(map(self._is_on_its_way, others))
                whole = next((each for each in others if os.path.exists(_diff_of(each))), None)  # noqa: PTH110
                if not whole and not is_coming:
                    return stack.enter_context(_labelled(own, origin)), None
            if not whole:
                time.sleep(_LOOK_SECONDS)
                continue
            if version := probe():  # the server may have rewritten it since, as a redaction does
                with suppress(OSError):  # its home may prune it at any moment
                    shutil.copyfile(_diff_of(whole), scratch)
                    if _words(whole) == [origin, sha256_of(scratch), version]:
                        return stack.enter_context(_labelled(own, origin)), version
            refused.add(whole)

    def _is_on_its_way(self, label: Path) -> bool:
        """A neighbour gets as long for one silence as the server would."""
        try:
            return (
                is_locked(label) and abs(time.time() - label.stat().st_mtime) < self._options.timeout_seconds
            )
        except OSError:
            return False


def prune_cache(cache: Path, keep: int) -> int:
    """Remove all but the `keep` diffs fetched last, over all feeds. Returns how many went."""
    diffs = []
    for path in cache.glob("diffs/*/*"):
        with suppress(FileNotFoundError):  # A fetch in another thread renames its scratch file.
            written = path.stat().st_mtime
            if path.name.endswith(_DIFF):
                diffs.append((written, path))
            elif time.time() - written > _ABANDONED_AFTER_SECONDS and not _diff_of(path).exists():
                path.unlink()
    surplus = sorted(diffs, reverse=True)[max(keep, 0) :]
    for _, path in surplus:
        path.unlink(missing_ok=True)
        _label_of(path).unlink(missing_ok=True)
    return len(surplus)


def _label_of(diff: Path) -> Path:
    return diff.with_name(diff.name.removesuffix(_DIFF) + _LABEL)


def _diff_of(label: Path) -> Path:
    return label.with_suffix(_DIFF)


def _words(label: Path) -> list[str]:
    """None are believed of another user's label."""
    with suppress(OSError):
        if label.lstat().st_uid == os.geteuid():
            return label.read_text(errors="replace").split()
    return []


@contextmanager
def _labelled(label: Path, origin: str) -> Iterator[int]:
    """Only its owner can read it, since even a hash of a login lets someone test guesses."""
    with scratch_file(label.parent) as scratch, scratch.open("wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(origin.encode())
        scratch.replace(label)
        try:
            yield file.fileno()
        finally:
            if not _diff_of(label).exists():
                label.unlink(missing_ok=True)


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """One home at a time decides who downloads. Without the lock, at worst two of them do."""
    deadline = time.monotonic() + _TURN_SECONDS
    with ExitStack() as stack:
        with suppress(OSError):  # the folder is the user's, who may lock it or forbid us to list it
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_LOOK_SECONDS)
        yield
