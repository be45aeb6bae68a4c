"""What a user should be told about a store's region, or about its lack of one. It imports nothing slow."""

from pathlib import PurePath

from osm_pipeline.config.home import Home
from osm_pipeline.config.settings import NO_REGION
from osm_pipeline.errors import WrongFeed
from osm_pipeline.store.state_file import State, read_state, update_state

_FEWEST_STRAYS, STRAY_SHARE = 20, 0.01
_WIDER_FEED_REMEDY = (
    "To follow a wider feed, load an extract again with --region. "
    "Or `switch-feed` to a regional feed for the same area, as Geofabrik and openstreetmap.fr publish. "
    "To go on as it is, set check_extent = false under [feed] in osm_pipeline.toml."
)


def warnings_for(home: Home, state: State) -> list[str]:
    return [each for each in (wider_feed(home, state), other_region_in_settings(home, state)) if each]


def wider_feed_refused(home: Home, cause: str) -> WrongFeed:
    """It notes the refusal too, since a diff that is rolled back leaves no sign in the store."""
    if state := read_state(home):
        update_state(home, epoch_of_wider_feed=state.position.epoch)
    return WrongFeed(cause, _WIDER_FEED_REMEDY)


def follows_a_wider_feed(state: State) -> bool:
    return _has_many_strays(state) or state.epoch_of_wider_feed == state.position.epoch


def _has_many_strays(state: State) -> bool:
    return state.stray_elements >= max(_FEWEST_STRAYS, STRAY_SHARE * state.recent_elements)


def wider_feed(home: Home, state: State) -> str | None:
    if not (home.settings.feed.check_extent and _has_many_strays(state)):
        return None
    return (
        f"The feed seems to cover more than the extract. {state.stray_elements:,} elements in its latest "
        "diffs lie outside that, so the table is filling up with pieces of other places. "
        f"{_WIDER_FEED_REMEDY}"
    )


def too_many_unknown(home: Home, state: State) -> str | None:
    if not state.region or state.region.unknown_features <= home.settings.checks.max_unknown_features:
        return None
    return (
        f"Edits have reached beyond the region's buffer, so feature_problem lists "
        f"{state.region.unknown_features:,} as unknown. "
        "`osm-pipeline reconcile --against EXTRACT --repair` mends that now, from a newer extract."
    )


def other_region_in_settings(home: Home, state: State) -> str | None:
    settings, region = home.settings, state.region
    source = region.source if region else NO_REGION
    # A file's path may be relative to another folder on each side.
    if settings.region and PurePath(settings.region.strip().lower()).name != PurePath(source.lower()).name:
        difference = f"the region {settings.region!r}, and the store has {source!r}"
    elif region and settings.buffer_km not in (None, region.buffer_km):
        difference = f"a buffer of {settings.buffer_km:g} km, and the store has {region.buffer_km:g} km"
    else:
        return None
    return f"The settings give {difference}. Only `osm-pipeline load` changes that."
