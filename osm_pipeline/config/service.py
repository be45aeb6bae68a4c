"""The part of `osm_pipeline.toml` that says how the pipeline runs under Dagster."""

from typing import Annotated, Literal

from msgspec import Meta

from osm_pipeline.config.products import ProductSettings
from osm_pipeline.config.toml_file import Section

_Count = Annotated[int, Meta(gt=0)]
_Amount = Annotated[float, Meta(ge=0, le=10**8)]
_Span = Annotated[float, Meta(gt=0, le=10**6)]
_PublicUrl = Annotated[str, Meta(pattern=r"^https?://[\w.-]+(:[0-9]+)?(/[\w.~-]+)*/?$")]
AlertFormat = Literal["json", "slack", "discord", "teams"]


class SensorSettings(Section, frozen=True):
    catch_up_after: _Count = 20  # with more sequences pending than this, one run takes many
    catch_up_batch: _Count = 200
    max_attempts: _Count = 5
    backoff_seconds: _Amount = 15  # doubles with each failure
    max_backoff_seconds: _Amount = 900
    stalled_after_minutes: _Span | None = None  # None means three of the feed's own intervals


class PublishSettings(Section, frozen=True):
    interval_seconds: _Amount = 0
    quiet_seconds: _Amount = 90  # this long after the last change, the interval no longer holds a copy back
    patch: bool = True  # false copies the whole store each time, for readers that this machine cannot see


class CheckSettings(Section, frozen=True):
    max_lag_minutes: _Amount = 60
    max_new_problems: Annotated[int, Meta(ge=0)] = 25  # unbuildable features that one change set may add
    max_unknown_features: Annotated[int, Meta(ge=0)] = 0  # that a regional store may list
    fresh_within_hours: Annotated[float, Meta(ge=1, le=10**6)] = 48
    reconcile_cron: str = "30 3 * * *"
    reconcile_deep: bool = False


class HousekeepingSettings(Section, frozen=True):
    cron: str = "10 * * * *"
    keep_partitions: _Count = 10_000
    keep_runs: _Count = 10_000
    keep_diffs: Annotated[int, Meta(ge=0)] = 1000


class BackupSettings(Section, frozen=True):
    folder: str | None = None  # setting it turns the schedule on
    keep: _Count = 7
    cron: str = "30 4 * * *"


class AlertSettings(Section, frozen=True):
    webhook: Annotated[str, Meta(pattern=r"^https?://\S+$")] | None = None
    format: AlertFormat | None = None  # None goes by the webhook's address


class PostgisSettings(Section, frozen=True):
    url: Annotated[str, Meta(pattern=r"^postgres(ql)?://")] | None = None  # setting it adds the asset
    schema: str = "osm"
    classes: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()


class PublicUrls(Section, frozen=True):
    """The addresses under which people reach the two interfaces, such as a proxy's."""

    dagster: _PublicUrl | None = None
    map: _PublicUrl | None = None


class ServiceSettings(ProductSettings, frozen=True):
    sensor: SensorSettings = SensorSettings()
    publish: PublishSettings = PublishSettings()
    checks: CheckSettings = CheckSettings()
    housekeeping: HousekeepingSettings = HousekeepingSettings()
    backup: BackupSettings = BackupSettings()
    alerts: AlertSettings = AlertSettings()
    postgis: PostgisSettings = PostgisSettings()
    public_url: PublicUrls = PublicUrls()
