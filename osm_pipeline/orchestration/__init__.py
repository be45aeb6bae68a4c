"""Assets, checks, sensors, schedules and jobs: the only package that imports Dagster."""

import warnings

# Dagster's minor version is pinned, so its notices about later ones are nothing a user can act on.
warnings.filterwarnings("ignore", message=r"Parameter `(backfill_policy|owners)` .* is currently in beta")
