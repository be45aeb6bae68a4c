"""The shape and defaults of `osm_pipeline.toml`."""

from typing import Annotated, Literal

from msgspec import Meta, field

from osm_pipeline.config.guards import Guards
from osm_pipeline.config.service import ServiceSettings
from osm_pipeline.config.toml_file import Section

Positive = Annotated[int, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]

NO_REGION = "none"  # as a region, it stands for the whole extract
DEFAULT_BUFFER_KM, MOST_BUFFER_KM = 2, 500


class StoreSettings(Section, frozen=True):
    memory_limit_mb: Annotated[int, Meta(ge=256)] = 512
    lock_wait_seconds: Amount = 15
    extensions: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()  # DuckDB's, for the user's queries


class FeedSettings(Section, frozen=True):
    timeout_seconds: Annotated[float, Meta(gt=0)] = 60
    retries: Count = 5
    backoff_seconds: Amount = 1
    cookie_file: str | None = None
    poll_seconds: Annotated[float, Meta(gt=0)] | None = None  # None follows the feed's own interval
    check_extent: bool = True


class HistorySettings(Section, frozen=True):
    granularity: Literal["feature", "change_set"] = "feature"
    keep_days: Amount | None = None
    mappers: Literal["keep", "pseudonymise", "drop"] = "keep"


class Limits(Section, frozen=True):
    diff_unpacked_mb: Positive = 4096
    way_nodes: Positive = 100_000
    relation_depth: Positive = 50


class ChangesetSettings(Section, frozen=True):
    feed: Annotated[str, Meta(pattern=r"\S")] | None = None
    look_back_days: Annotated[float, Meta(ge=0, le=60)] = 2


class ReplicationSettings(Section, frozen=True):
    folder: Annotated[str, Meta(pattern=r"\S")] | None = None  # setting it turns the outgoing feed on
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")] | None = None  # where others reach the folder
    keep: Positive = 10_000


class OpenLineageSettings(Section, frozen=True):
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")] | None = None
    endpoint: str = "api/v1/lineage"  # below `url`
    namespace: Annotated[str, Meta(pattern=r"\S")] = "osm-pipeline"
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 10
    retries: Annotated[int, Meta(ge=0, le=10)] = 3


class Settings(ServiceSettings, frozen=True):
    actor: Annotated[str, Meta(pattern=r"\S")] = "osm-pipeline"
    mapping: str | None = None
    region: Annotated[str, Meta(pattern=r"\S")] | None = None  # as `--region` takes it
    buffer_km: Annotated[float, Meta(ge=0, le=MOST_BUFFER_KM)] | None = None
    store: StoreSettings = StoreSettings()
    feed: FeedSettings = FeedSettings()
    history: HistorySettings = HistorySettings()
    changesets: ChangesetSettings = ChangesetSettings()
    limits: Limits = Limits()
    guards: Guards = field(default_factory=Guards)
    replication: ReplicationSettings = ReplicationSettings()
    openlineage: OpenLineageSettings = OpenLineageSettings()
