"""What `/healthz` goes by. It reads one small file, and looks whether another exists."""

import os
from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.store.state_file import read_state

DOWN_FILE_VARIABLE = "OSM_PIPELINE_DOWN_FILE"  # `up` keeps that file while it cannot follow the feed


def why_unhealthy(home: Home) -> str | None:
    """The feed, a hold and a failed product play no part, since a restart would mend none of them."""
    if (file := os.environ.get(DOWN_FILE_VARIABLE)) and Path(file).exists():
        return "Dagster's daemon or code server has stopped, so nothing follows the feed."
    if (state := read_state(home)) and state.damage:
        return "The store is damaged. `osm-pipeline status` says what to do."
    return None
