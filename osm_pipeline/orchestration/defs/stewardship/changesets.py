"""The sensor that reads the feed of OSM changesets. `product_sensor` then has the comments published."""

import dagster as dg

from osm_pipeline.ingest.changesets.fetch import poll_briefly
from osm_pipeline.orchestration import residence
from osm_pipeline.orchestration.region import Region


def changeset_sensor(region: Region) -> dg.SensorDefinition:
    @dg.sensor(**region.sensor("changeset_sensor", 60, "Reads mappers' comments from `changesets.feed`."))
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        home = region.home
        if not home.settings.changesets.feed:
            return region.skip("No feed of OSM changesets: set changesets.feed.")
        if refusal := residence.refusal(context.instance, region):
            return refusal
        return region.skip(" ".join(poll_briefly(home)) or "The feed was read.")

    return sensor
