"""The `sample` command."""

from pathlib import Path

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.errors import UsageError


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def sample(folder: Path) -> None:
    """Write an invented town's extract and feed, to practise on.

    FOLDER must be new or empty.

    \b
    Example:
      osm-pipeline sample sample
      osm-pipeline load sample/before.osm.pbf --feed sample/updates
    """
    from osm_pipeline.sample import write_sample

    if any(folder.glob("*")):
        raise UsageError(f"{folder} is not empty.", "Name a new folder, so that nothing is overwritten.")
    written = write_sample(folder)
    say(f"Wrote the extract {written.extract} and the feed {written.feed}.")
    say("\n".join(f"Sequence {number}: {line}" for number, line in enumerate(written.story, start=1)))
