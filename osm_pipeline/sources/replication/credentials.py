"""Secret feed addresses, kept in a private file so that the store needs only their names."""

import json
from pathlib import Path

from osm_pipeline._util.files import move_durably, scratch_file, writing_in
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.location import Url, feed_root

CHECK_CREDENTIALS = "Check the credentials in the URL, in .netrc or in the cookie file."


def remember(file: Path, location: str) -> None:
    """Store the location under its feed name if it has a login or a query. Otherwise do nothing."""
    root = feed_root(location)
    if not isinstance(root, Url) or not root.has_secrets:
        return
    locations = _read(file) | {root.name: location}
    with writing_in(file.parent), scratch_file(file.parent) as scratch:
        scratch.write_text(json.dumps(locations, indent=2) + "\n", encoding="utf-8")
        move_durably(scratch, file)


def recall(file: Path, name: str) -> str:
    """The full location remembered for a feed name, or else the name itself."""
    return _read(file).get(name, name)


def _read(file: Path) -> dict[str, str]:
    try:
        locations = json.loads(file.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        locations = None  # A decoding error carries the file's text, so it is not chained.
    if isinstance(locations, dict) and all(isinstance(value, str) for value in locations.values()):
        return locations
    raise BadInput(
        f"The credentials file {file} is unreadable or damaged.",
        "Check its owner, or delete it and give the feed's full URL again.",
    )
