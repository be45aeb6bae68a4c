"""An asset for each input. They share one step, and have no partitions, since a file follows no sequence."""

import dagster as dg

from osm_pipeline._util import markdown
from osm_pipeline.operations.inputs import read_inputs
from osm_pipeline.orchestration import column_schemas
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import INPUT_READ
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import Results, pipeline_for
from osm_pipeline.orchestration.store_checks import input_read


def input_assets(region: Region) -> dg.AssetsDefinition:
    specs = [
        dg.AssetSpec(
            region.key(name),
            description=f"The rows of {markdown.escape(each.file, 500)}, "
            + region.worded("which product_sensor watches."),
            metadata=column_schemas.table_metadata(region, name, ()),
            group_name=region.named("inputs"),
            kinds={"duckdb"},
            skippable=True,
        )
        for name, each in region.home.settings.inputs.items()
    ]
    description = "Its file could be read. Otherwise the table keeps its last good rows."
    checks = [dg.AssetCheckSpec(INPUT_READ, asset=spec.key, description=description) for spec in specs]

    @dg.multi_asset(specs=specs, check_specs=checks, can_subset=True, **region.step("inputs"))
    def inputs(context: dg.AssetExecutionContext) -> Results:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            read_inputs(writer)
            reporter = Reporter(context, region, writer.store)
            found = {
                key: reporter.describe_input(key.path[-1]) for key in sorted(context.selected_asset_keys)
            }
        yield from (
            dg.MaterializeResult(asset_key=key, metadata=values) for key, values in found.items() if values
        )
        for check in sorted(context.selected_asset_check_keys):
            yield input_read(region, reporter.state, check.asset_key.path[-1])

    return inputs
