"""The `init` and `sample` commands, which give a newcomer something to start from."""

from pathlib import Path

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import with_home
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.pipeline import Pipeline


@click.command()
@click.option("--preset", multiple=True, help="Also copy this preset into the home, to be edited.")
@with_home
def init(home: Home, preset: tuple[str, ...]) -> None:
    """Write a commented configuration and mapping to start from.

    A file that is already there stays as it is.

    \b
    Example:
      osm-pipeline init --home /srv/osm
    """
    for file, is_new in Pipeline(home.path).init(preset=preset).items():
        say(f"{'Wrote' if is_new else 'Kept'} {file}")
    if not home.settings.mapping:
        say(f'To use the mapping, put mapping = "mapping.toml" at the top of {home.settings_file}.')
    for name in sorted({*preset} - {*home.settings.presets}):
        say(f'To use the preset, add "{name}" to the list `presets` at the top of {home.settings_file}.')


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
