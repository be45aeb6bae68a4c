"""The `hold` and `resume` commands."""

from typing import Any

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import SEQUENCE, with_actor, with_home
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.hold_file import active_holds
from osm_pipeline.pipeline import Pipeline


@click.command()
@click.option("--sequence", type=SEQUENCE, help="Let earlier sequences through, and stop before this one.")
@with_actor
@with_home
def hold(home: Home, **options: Any) -> None:
    """Stop applying upstream changes until `resume`.

    It binds the sensor and the command line alike, and stands beside any other hold. Local corrections
    still apply.

    \b
    Example:
      osm-pipeline hold --note "Vandalism reported"
    """
    say(Pipeline(home.path).hold(**options).describe())


@click.command()
@click.option("--sequence", type=SEQUENCE, help="Lift the holds on this sequence.  [default: the earliest]")
@click.option("--held-by", metavar="NAME", help="Lift only a hold that this actor placed.")
@with_actor
@with_home
def resume(home: Home, **options: Any) -> None:
    """Lift the holds on the earliest held sequence.

    Holds on later sequences stand. The actor and note go on the change set of the sequence that was held.
    If no sequence is held, it lifts the hold on a reload, a repair or a switch of the feed.

    \b
    Example:
      osm-pipeline resume --actor data-team --note "The peaks were duplicates"
    """
    lifted, active = Pipeline(home.path).resume(**options), active_holds(home)
    for each in lifted:
        say(f"Lifted {each.summary()}" + (f": {each.note}" if each.note else "."))
    for each in active:
        say(f"Still standing: {each.describe()}")
    if any(each.request for each in lifted):
        say("Run that command again, and it goes through.")
    elif not active:
        say(
            "Resumed. The sensor, or the next `osm-pipeline update`, goes on."
            if lifted
            else "Nothing was on hold."
        )
