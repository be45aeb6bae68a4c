"""An asset of your own, which runs whenever Monaco has a new published copy."""

from pathlib import Path

import dagster as dg
from dagster_duckdb import DuckDBResource

PUBLISHED_COPY = Path(__file__).parents[2] / "var" / "monaco" / "published" / "osm.duckdb"


@dg.asset(deps=[["monaco", "published_store"]], automation_condition=dg.AutomationCondition.eager())
def shop_count(monaco: DuckDBResource) -> dg.MaterializeResult[None]:
    with monaco.get_connection() as connection:
        query = "SELECT sequence, (SELECT count(*) FROM all_shop) FROM replication_state"
        sequence, shops = connection.execute(query).fetchall()[0]
    return dg.MaterializeResult(metadata={"sequence": sequence, "shops": shops})


@dg.definitions
def defs() -> dg.Definitions:
    # Without READ_ONLY, the connection would lock every other reader out.
    monaco = DuckDBResource(database=str(PUBLISHED_COPY), connection_config={"access_mode": "READ_ONLY"})
    sensor = dg.AutomationConditionSensorDefinition(
        "shop_count_sensor",
        target=[shop_count],
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=5,
    )
    return dg.Definitions(assets=[shop_count], sensors=[sensor], resources={"monaco": monaco})
