"""What a user should be told about a store's region, or about its lack of one. It imports nothing slow."""

from pathlib import PurePath

from osm_pipeline.config.home import Home
from osm_pipeline.config.settings import NO_REGION
from osm_pipeline.store.state_file import State

_FEWEST_STRAYS, STRAY_SHARE = 20, 0.01
WIDER_FEED_REMEDY = (
    "To follow a wider feed, load an extract again with --region. "
    "Or `switch-feed` to a regional feed for the same area, as Geofabrik and openstreetmap.fr publish. "
    "To go on as it is, set check_extent = false under [feed] in osm_pipeline.toml."
)


def warnings_for(home: Home, state: State) -> list[str]:
    return [each for each in (wider_feed(home, state), other_region_in_settings(home, state)) if each]


def wider_feed(home: Home, state: State) -> str | None:
    enough = max(_FEWEST_STRAYS, STRAY_SHARE * state.recent_elements)
    if not home.settings.feed.check_extent or state.stray_elements < enough:
        return None
    return (
        f"The feed seems to cover more than the extract. {state.stray_elements:,} elements in its latest "
        "diffs lie outside that, so the table is filling up with pieces of other places. "
        f"{WIDER_FEED_REMEDY}"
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
