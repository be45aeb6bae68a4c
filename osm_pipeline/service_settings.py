"""Settings for running under Dagster."""

from osm_pipeline.product_settings import ProductSettings


class ServiceSettings(ProductSettings):
    pass
