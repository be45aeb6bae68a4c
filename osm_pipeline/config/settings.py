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
    """The live DuckDB file."""

    memory_limit_mb: Annotated[
        int, Meta(ge=256), "The memory that DuckDB may use. The whole process takes more."
    ] = 512
    lock_wait_seconds: Annotated[
        Amount, "How long a writer waits for another before it exits with code 5."
    ] = 15
    extensions: Annotated[
        tuple[Annotated[str, Meta(pattern=r"\S")], ...],
        "DuckDB extensions that you have installed, to be loaded for your queries.",
    ] = ()


class FeedSettings(Section, frozen=True):
    """How the feed of diffs is read."""

    timeout_seconds: Annotated[float, Meta(gt=0), "How long one request may take."] = 60
    retries: Annotated[Count, "How often a failed request is tried again."] = 5
    backoff_seconds: Annotated[Amount, "The pause before the first retry. It doubles each time."] = 1
    cookie_file: Annotated[
        str | None, "A file with the feed's login cookie, in Netscape format or as `name=value`."
    ] = None
    poll_seconds: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        "A fixed pause between two polls. Unset, the feed's own interval decides.",
    ] = None
    check_extent: Annotated[
        bool, "Whether a store without a region checks that the feed is no wider than its extract."
    ] = True


class HistorySettings(Section, frozen=True):
    """How much of the past is kept."""

    granularity: Annotated[
        Literal["feature", "change_set"],
        "`change_set` keeps ids, hashes, boxes, causes and edits, but no old contents, so `revert` cannot"
        " work.",
    ] = "feature"
    keep_days: Annotated[
        Amount | None,
        "How long old versions keep their contents, and `element_edit` its rows. Unset, it is for ever.",
    ] = None
    mappers: Annotated[
        Literal["keep", "pseudonymise", "drop"], "What happens to mappers' names as they come in."
    ] = "keep"


class Limits(Section, frozen=True):
    """After a change of `way_nodes` or `relation_depth`, the next writer rebuilds the features."""

    diff_unpacked_mb: Annotated[
        Positive, "The largest diff that is accepted. A diff is applied from memory."
    ] = 4096
    way_nodes: Annotated[Positive, "The most nodes in one way. OpenStreetMap allows 2,000."] = 100_000
    relation_depth: Annotated[
        Positive, "How deeply relations may be nested. Real routes have a few levels."
    ] = 50


class ChangesetSettings(Section, frozen=True):
    """Where the mappers' comments come from."""

    feed: Annotated[
        Annotated[str, Meta(pattern=r"\S")] | None, "The folder or URL of a feed of OSM changesets."
    ] = None
    look_back_days: Annotated[
        float, Meta(ge=0, le=60), "How far back the pipeline reads when it starts on a feed."
    ] = 2


class MendSettings(Section, frozen=True):
    """How `up` and `update --follow` mend a region from an extract."""

    every_days: Annotated[float, Meta(ge=0, le=3650), "How often. 0 turns it off."] = 7
    extract: Annotated[
        Annotated[str, Meta(pattern=r"\S")] | None,
        "The path or URL of an extract that is kept current. Unset, it is the one that was last loaded.",
    ] = None


class ReplicationSettings(Section, frozen=True):
    """The folder of diffs that the pipeline writes for other tools."""

    folder: Annotated[Annotated[str, Meta(pattern=r"\S")] | None, "Setting it turns the folder on."] = None
    url: Annotated[
        Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")] | None,
        "Where other tools reach the folder. It goes into the header of `export pbf`.",
    ] = None
    keep: Annotated[Positive, "How many sequences stay in the folder."] = 10_000


class OpenLineageSettings(Section, frozen=True):
    """Where `export openlineage` sends its events when it is given no file."""

    url: Annotated[
        Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")] | None, "The address of the server."
    ] = None
    endpoint: Annotated[str, "The path below that address."] = "api/v1/lineage"
    namespace: Annotated[str, Meta(pattern=r"\S"), "The namespace of the jobs in the events."] = (
        "osm-pipeline"
    )
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600), "How long one request may take."] = 10
    retries: Annotated[int, Meta(ge=0, le=10), "How often a failed request is tried again."] = 3


class Settings(ServiceSettings, frozen=True):
    """These keys come before the first section of the file."""

    actor: Annotated[
        str,
        Meta(pattern=r"\S"),
        "Who is recorded as responsible when a command has no `--actor`. The system's account is never used.",
    ] = "osm-pipeline"
    mapping: Annotated[str | None, "A mapping file. Without one, the built-in mapping applies."] = None
    region: Annotated[
        Annotated[str, Meta(pattern=r"\S")] | None,
        "The region that `load` cuts from the extract when it has no `--region`.",
    ] = None
    buffer_km: Annotated[
        Annotated[float, Meta(ge=0, le=MOST_BUFFER_KM)] | None,
        "How far around the region elements are kept. Unset, it is 2.",
    ] = None
    presets: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^\w+$")], ...], "Ready-made sets of products, such as `roads`."
    ] = ()
    store: StoreSettings = StoreSettings()
    feed: FeedSettings = FeedSettings()
    history: HistorySettings = HistorySettings()
    changesets: ChangesetSettings = ChangesetSettings()
    mend: MendSettings = MendSettings()
    limits: Limits = Limits()
    guards: Guards = field(default_factory=Guards)
    replication: ReplicationSettings = ReplicationSettings()
    openlineage: OpenLineageSettings = OpenLineageSettings()
