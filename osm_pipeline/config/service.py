"""The part of `osm_pipeline.toml` that says how the pipeline runs under Dagster."""

from typing import Annotated, Literal

from msgspec import Meta

from osm_pipeline.config.products import ProductSettings
from osm_pipeline.config.toml_file import Section

_Count = Annotated[int, Meta(gt=0)]
_Amount = Annotated[float, Meta(ge=0, le=10**8)]
_PublicUrl = Annotated[str, Meta(pattern=r"^https?://[\w.-]+(:[0-9]+)?(/[\w.~-]+)*/?$")]
AlertFormat = Literal["json", "slack", "discord", "teams"]
EventKind = Literal["findings", "cases", "watches"]


class SensorSettings(Section, frozen=True):
    """How Dagster's sensor starts runs for new diffs."""

    catch_up_after: Annotated[
        _Count, "If more sequences than this are pending, one run takes many of them."
    ] = 20
    catch_up_batch: Annotated[_Count, "The most sequences in one run."] = 200
    max_attempts: Annotated[_Count, "After this many failed runs for one sequence, the sensor gives up."] = 5
    backoff_seconds: Annotated[_Amount, "The pause after a failed run. It doubles each time."] = 15
    max_backoff_seconds: Annotated[_Amount, "The longest such pause."] = 900
    stalled_after_minutes: Annotated[
        _Amount | None,
        "How old the feed's head may be, or 0 for any age. Unset: three of its intervals, at least 15.",
    ] = None


class PublishSettings(Section, frozen=True):
    """When and how the published copy is replaced."""

    interval_seconds: Annotated[_Amount, "Under Dagster, the least time between two publications."] = 0
    quiet_seconds: Annotated[
        _Amount, "This long after the last change, Dagster publishes whatever the interval is."
    ] = 90
    patch: Annotated[
        bool,
        "`false` copies the whole store each time. Set that if a container's host exports the home over NFS.",
    ] = True


class CheckSettings(Section, frozen=True):
    """When Dagster's checks fail, and when it reconciles."""

    max_lag_minutes: Annotated[
        _Amount, "How far the feed's head may be ahead of the store, by the feed's clock."
    ] = 60
    max_new_problems: Annotated[int, Meta(ge=0), "How many unbuildable features one change set may add."] = 25
    max_unknown_features: Annotated[
        int,
        Meta(ge=0),
        "How many features a regional store may list as unknown. `status --check` uses it too.",
    ] = 0
    fresh_within_hours: Annotated[
        float,
        Meta(ge=1, le=10**6),
        "Dagster calls `fact_feature` stale if it was not materialized within this time.",
    ] = 48
    reconcile_cron: Annotated[str, "The schedule of the reconciliation, in UTC."] = "30 3 * * *"
    reconcile_deep: Annotated[bool, "Whether that reconciliation compares everything with a rebuild."] = False


class HousekeepingSettings(Section, frozen=True):
    """What Dagster's housekeeping keeps. It also prunes, if `history.keep_days` is set."""

    cron: Annotated[str, "Its schedule, in UTC."] = "10 * * * *"
    keep_partitions: Annotated[_Count, "How many of Dagster's partitions stay."] = 10_000
    keep_runs: Annotated[_Count, "How many of Dagster's runs stay."] = 10_000
    keep_diffs: Annotated[int, Meta(ge=0), "How many downloaded diffs stay in the cache."] = 1000


class BackupSettings(Section, frozen=True):
    """The backups that Dagster makes."""

    folder: Annotated[
        str | None, "A folder, or a place in object storage. Setting it turns the schedule on."
    ] = None
    keep: Annotated[_Count, "How many backups stay."] = 7
    cron: Annotated[str, "The schedule, in UTC."] = "30 4 * * *"


class AlertSettings(Section, frozen=True):
    """Where failures, failed checks and chosen events are posted."""

    webhook: Annotated[
        Annotated[str, Meta(pattern=r"^https?://\S+$")] | None, "Setting it turns alerts on."
    ] = None
    format: Annotated[
        AlertFormat | None, "The form of the message. Unset, the webhook's address decides."
    ] = None
    events: Annotated[
        tuple[EventKind, ...],
        "What else to post, with the features and their old and new values: new `findings`, new `cases`, and "
        "the changes that `watches` let through.",
    ] = ()


class PostgisSettings(Section, frozen=True):
    """What `sync` does when it is given no arguments, and what Dagster syncs."""

    url: Annotated[
        Annotated[str, Meta(pattern=r"^postgres(ql)?://")] | None,
        "The database. Setting it makes Dagster sync after each publication.",
    ] = None
    schema: Annotated[str, "The schema that holds the tables."] = "osm"
    classes: Annotated[tuple[str, ...], "Classes that get a table with their typed columns."] = ()
    tables: Annotated[tuple[str, ...], "Products that get a table, and `fact_feature` if you list it."] = ()


class DeltaSettings(Section, frozen=True):
    """What `sync --delta` does when it is given no arguments, and what Dagster syncs."""

    location: Annotated[
        Annotated[str, Meta(pattern=r"\S")] | None,
        "A folder, or a place in object storage. Setting it makes Dagster sync after each publication.",
    ] = None
    name: Annotated[
        str | None, "This region's name in the shared tables. Unset, it is its name in Dagster."
    ] = None
    tables: Annotated[tuple[str, ...], "Products that get a table."] = ()


class PublicUrls(Section, frozen=True):
    """The addresses under which people reach the two interfaces, such as a proxy's."""

    dagster: Annotated[_PublicUrl | None, "Dagster's address, for links."] = None
    map: Annotated[
        _PublicUrl | None, "The map's address, for links. The map then accepts this host name."
    ] = None


class ServeSettings(Section, frozen=True):
    """What `serve` and `up` allow. They read it when they start."""

    allowed_origins: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(\*|https?://[^\s/*]+/?)$")], ...],
        "Sites whose pages may read the tiles, such as `https://maps.example.org`, or `*` for all. Pages on "
        "loopback always may.",
    ] = ()
    allowed_hosts: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^[\w.-]+$")], ...],
        "More host names under which the map answers, such as `osm.example.org`.",
    ] = ()


class ServiceSettings(ProductSettings, frozen=True):
    sensor: SensorSettings = SensorSettings()
    publish: PublishSettings = PublishSettings()
    checks: CheckSettings = CheckSettings()
    housekeeping: HousekeepingSettings = HousekeepingSettings()
    backup: BackupSettings = BackupSettings()
    alerts: AlertSettings = AlertSettings()
    postgis: PostgisSettings = PostgisSettings()
    delta: DeltaSettings = DeltaSettings()
    serve: ServeSettings = ServeSettings()
    public_url: PublicUrls = PublicUrls()
