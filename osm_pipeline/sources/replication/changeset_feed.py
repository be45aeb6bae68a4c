"""The feed of OSM changesets: `state.yaml`, and files named AAA/BBB/CCC.osm.gz."""

import re
from functools import partial

from osm_pipeline.errors import BadInput, FeedUnreachable
from osm_pipeline.sources.location import Url, name_of, parse_location
from osm_pipeline.sources.replication.retry import FeedOptions, with_retries
from osm_pipeline.sources.replication.transport import sequence_path

_MOST_BYTES = 64 << 20


class ChangesetFeed:
    """Threads may share one."""

    def __init__(self, location: str, options: FeedOptions) -> None:
        self._root = parse_location(re.sub(r"/*(state\.yaml)?(?=\?|$)", "", location, count=1))
        self.name, self._options = name_of(self._root), options
        if isinstance(self._root, Url):
            from osm_pipeline.sources.replication.http import Client

            self._client = Client(options)

    def head(self) -> int:
        """The number in its state file. The planet's newest file has the next one."""
        text = (self._read("state.yaml") or b"").decode(errors="replace")
        if not (found := re.search(r"^sequence: *(\d{1,9})\s*$", text, re.MULTILINE)):
            raise BadInput(
                f"{self.name} has no state.yaml with a sequence.",
                "Set changesets.feed to the folder that holds that file.",
            )
        return int(found[1])

    def file(self, sequence: int) -> bytes | None:
        """None if the feed does not have it."""
        return self._read(sequence_path(sequence, ".osm.gz"))

    def _read(self, relative: str) -> bytes | None:
        if isinstance(self._root, Url):
            return with_retries(partial(self._get, self._root.child(relative)), self._options)
        try:
            return (self._root / relative).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise FeedUnreachable(
                f"Cannot read {self._root / relative}: {error.strerror}.",
                "Check its permissions and its disk.",
            ) from None

    def _get(self, url: Url) -> bytes | None:
        # S3 answers 403 for a file that is not there yet.
        with self._client.get(
            url, {"Cache-Control": "no-cache"}, allow_403=url.name.endswith(".gz")
        ) as reply:
            return reply.small_body(_MOST_BYTES)  # a larger one then counts as damaged
