"""Keeps the store open from one write to the next, for as long as nobody else wants it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from osm_pipeline._util.files import stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.features.mapping import mapping_file
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.operations import removal
from osm_pipeline.store.wal import wal_files

_LOOK_SECONDS = 0.05
_LONGEST_REST_SECONDS = 300  # a daily feed gains nothing from the memory that an open store takes
_REST_WITH_A_LOG_SECONDS = 1  # enough for a run's next step. Someone may copy the file without its log.
_MOST_USES = 60  # opening it anew empties its caches, which would otherwise grow for months


class KeptWriter:
    """Between two uses the store rests. A thread then closes it as soon as another writer waits."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._stack = ExitStack()
        self._writer: Writer | None = None  # while it rests
        self._uses, self._made_by = 0, object()

    @contextmanager
    def use(self, home: Home, opened: Callable[[], AbstractContextManager[Writer]]) -> Iterator[Writer]:
        with self._turn:
            made_by = home.settings, stamp_of(mapping_file(home))
            if self._writer and made_by == self._made_by and self._writer.store.wake():
                writer, self._writer = self._writer, None
            else:
                self._close()
                writer, self._uses, self._made_by = self._stack.enter_context(opened()), 0, made_by
            with self._stack:  # a failure closes the store, and is explained on its way out
                yield writer
                self._uses += 1
                removal.clean_cache(writer.store)
                if self._uses < _MOST_USES and writer.store.rest():
                    writer.reported, writer.warnings = [], []
                    self._writer, self._stack = writer, self._stack.pop_all()
                    seconds = (
                        _REST_WITH_A_LOG_SECONDS if wal_files(home.store_file) else _LONGEST_REST_SECONDS
                    )
                    threading.Thread(target=self._watch, args=(self._stack, seconds), daemon=True).start()

    def close(self) -> None:
        with self._turn:
            self._close()

    def _watch(self, stack: ExitStack, seconds: float) -> None:
        """Until the rest that began with this stack is over."""
        deadline = time.monotonic() + seconds
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._turn:
                if not self._writer or self._stack is not stack:
                    return
                if self._writer.store.lock.is_wanted() or time.monotonic() > deadline:
                    self._close()

    def _close(self) -> None:
        self._writer = None
        self._stack.close()
