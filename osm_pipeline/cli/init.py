"""The `init` command."""

from pathlib import Path

import click

from osm_pipeline.cli.common import with_home
from osm_pipeline.cli.output import say
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import DEFAULT_MAPPING
from osm_pipeline.files import written_aside
from osm_pipeline.home import Home

STARTING_SETTINGS = Path(__file__).with_name("starting_settings.toml")


@click.command()
@with_home
def init(home: Home) -> None:
    """Write a commented configuration and mapping to start from.

    A file that is already there stays as it is.

    \b
    Example:
      osm-pipeline init --home /srv/osm
    """
    for template, target in (
        (DEFAULT_MAPPING, home.path / "mapping.toml"),
        (STARTING_SETTINGS, home.settings_file),
    ):
        if target.exists():
            say(f"Kept {target}")
            continue
        try:
            with written_aside(target) as aside:
                aside.write_bytes(template.read_bytes())
        except OSError as error:
            raise BadInput(
                f"Cannot write {target}: {error.strerror}.", "Give --home a folder you can write to."
            ) from None
        say(f"Wrote {target}")
    if not home.settings.mapping:
        say(f'To use the mapping, put mapping = "mapping.toml" at the top of {home.settings_file}.')
