"""The `init` command."""

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import with_home
from osm_pipeline.config.home import Home
from osm_pipeline.pipeline import Pipeline


@click.command()
@with_home
def init(home: Home) -> None:
    """Write a commented configuration and mapping to start from.

    A file that is already there stays as it is.

    \b
    Example:
      osm-pipeline init --home /srv/osm
    """
    for file, is_new in Pipeline(home.path).init().items():
        say(f"{'Wrote' if is_new else 'Kept'} {file}")
    if not home.settings.mapping:
        say(f'To use the mapping, put mapping = "mapping.toml" at the top of {home.settings_file}.')
