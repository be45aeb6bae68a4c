"""The step that evaluates the store's checks in every run."""

from collections.abc import Iterator

import dagster as dg

from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import pipeline_for
from osm_pipeline.orchestration.store_checks import STORE_CHECKS, StoreChecks


def store_checks(region: Region) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(name, asset=region.key(asset), description=text)
        for name, (asset, text) in STORE_CHECKS.items()
    ]

    @dg.multi_asset_check(specs=specs, can_subset=True, **region.step("store_checks"))
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            results = StoreChecks(context.instance, region, writer.store).results()
        selected = {check.name for check in context.selected_asset_check_keys}
        yield from (each for each in results if each.check_name in selected)

    return checks
