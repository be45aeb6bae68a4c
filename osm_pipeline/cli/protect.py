"""Commands for a bad day: holds, backups and restores."""

from pathlib import Path

import click

from osm_pipeline.cli.common import SEQUENCE, with_actor, with_home
from osm_pipeline.cli.finishing import Afterwards, opened, with_afterwards
from osm_pipeline.cli.output import say
from osm_pipeline.home import Home
from osm_pipeline.ingest.hold import describe_holds, standing_holds
from osm_pipeline.operations import backup as backups
from osm_pipeline.operations import holds


@click.command()
@click.option("--sequence", type=SEQUENCE, help="Let earlier sequences through, and stop before this one.")
@with_actor
@with_home
def hold(home: Home, sequence: int | None, actor: str | None, note: str | None) -> None:
    """Stop applying upstream changes until `resume`.

    It binds the sensor and the command line alike, and stands beside any other hold. Local corrections
    still apply.

    \b
    Example:
      osm-pipeline hold --note "Vandalism reported"
    """
    say(holds.place_hold(home, actor, note, sequence).describe())


@click.command()
@click.option("--sequence", type=SEQUENCE, help="Lift the holds on this sequence.  [default: the earliest]")
@click.option("--held-by", metavar="NAME", help="Lift only a hold that this actor placed.")
@with_actor
@with_home
def resume(
    home: Home, sequence: int | None, held_by: str | None, actor: str | None, note: str | None
) -> None:
    """Lift the holds on the earliest held sequence.

    Holds on later sequences stand. The actor and note go on the change set of the sequence that was held.

    \b
    Example:
      osm-pipeline resume --actor data-team --note "The peaks were duplicates"
    """
    lifted = holds.resume(home, actor, note, sequence, held_by)
    for each in lifted:
        say(f"Lifted: {each.describe()}")
    if standing := standing_holds(home):
        say(f"Still standing: {describe_holds(standing)}")
    else:
        say(
            "Resumed. The sensor, or the next `osm-pipeline update`, goes on."
            if lifted
            else "Nothing was on hold."
        )


@click.command()
@click.argument("destination", metavar="DEST", type=click.Path(path_type=Path))
@click.option(
    "--keep", type=click.IntRange(1), help="Write a dated backup inside DEST, and keep the newest so many."
)
@with_home
def backup(home: Home, destination: Path, keep: int | None) -> None:
    """Write a verified copy of the store and its configuration.

    DEST is a folder. It is safe while the service runs.

    \b
    Example:
      osm-pipeline backup /mnt/backups/osm --keep 7
    """
    made = backups.backup_keeping(home, destination, keep) if keep else backups.backup(home, destination)
    manifest = backups.read_manifest(made)
    say(
        f"Backed up sequence {manifest.sequence} (change set {manifest.change_set_id}) "
        f"to {made}, and verified it."
    )


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option(
    "--force", is_flag=True, help="Replace an existing store, which is moved to backups/ in the home."
)
@with_afterwards
@with_home
def restore(home: Home, source: Path, force: bool, afterwards: Afterwards) -> None:
    """Verify a backup, put it in place and rebuild the products.

    SOURCE is a folder that `backup` wrote, or a store's own file, such as the published copy.

    \b
    Example:
      osm-pipeline restore /mnt/backups/osm/20260101T030000.000000Z
    """
    manifest, replaced = backups.restore(home, source, force=force)
    say(f"Restored sequence {manifest.sequence} (change set {manifest.change_set_id}).")
    if replaced:
        say(f"What it replaced is in {replaced}.")
    if standing := standing_holds(home):
        say(describe_holds(standing))
    with opened(Home(home.path)) as (store, progress):
        afterwards.run_or_exit(store, progress)
