"""The folder or the place in a bucket that holds the tables, and its failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deltalake.exceptions import CommitFailedError, DeltaError
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore
from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_random_exponential,
)

from osm_pipeline._util.files import is_disk_full, writing_in
from osm_pipeline._util.object_storage import ObjectUrl
from osm_pipeline.errors import BadInput, DiskFull, PipelineError, TryLater

_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 40, 8


class Conflict(TryLater):
    """Another writer has committed since the table was read."""


class Lake:
    def __init__(self, place: Path | ObjectUrl) -> None:
        self.place = place
        self._store: ObjectStore
        if isinstance(place, Path):
            with writing_in(place):
                self._store, self._prefix = LocalStore(place), ""
        else:
            self._store, self._prefix = place.store, f"{place.key}/".lstrip("/")

    def get(self, path: str) -> memoryview:
        with self.explained():
            return memoryview(self._store.get(self._prefix + path).bytes())

    def put(self, path: str, data: bytes) -> None:
        with self.explained():
            self._store.put(self._prefix + path, data)

    def delete(self, paths: list[str]) -> None:
        with self.explained():
            self._store.delete([self._prefix + each for each in paths])

    def files(self, folder: str) -> list[str]:
        """At any depth."""
        with self.explained():
            found = self._store.list(self._prefix + folder).collect()
        return [each["path"].removeprefix(self._prefix) for each in found]

    def attempts(self) -> Retrying:
        """Iterate over it to repeat a block that raises Conflict."""
        return Retrying(
            retry=retry_if_exception_type(Conflict),
            wait=wait_random_exponential(0.25, _LONGEST_PAUSE_SECONDS),
            stop=stop_after_attempt(_ATTEMPTS),
            reraise=True,
        )

    def conflict(self) -> Conflict:
        return Conflict(f"Other writers kept getting ahead of this one in {self.place}.", "Try again later.")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, BaseError, OSError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> PipelineError:
        is_beaten = isinstance(error, CommitFailedError) and "Error performing" not in str(error)
        if is_beaten or isinstance(error, FileNotFoundError):  # a newer version's vacuum has taken the file
            return self.conflict()
        if isinstance(self.place, ObjectUrl):
            return self.place.failure(error)
        if is_disk_full(error):
            return DiskFull(f"There is no space left in {self.place}.", "Free some space and try again.")
        return BadInput(
            f"The tables in {self.place} cannot be used: {str(error).splitlines()[0]}",
            "Check that this user may write there, and that no other program does.",
        )
