"""The part of `osm_pipeline.toml` that says where OpenLineage events go."""

from typing import Annotated

from msgspec import Meta

from osm_pipeline.toml_file import Section


class OpenLineageSettings(Section, frozen=True):
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")] | None = None
    endpoint: str = "api/v1/lineage"  # below `url`
    namespace: Annotated[str, Meta(pattern=r"\S")] = "osm-pipeline"
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 10
    retries: Annotated[int, Meta(ge=0, le=10)] = 3
