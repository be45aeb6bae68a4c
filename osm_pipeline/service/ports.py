"""Chooses where Dagster's UI and the map listen."""

from dataclasses import dataclass

from osm_pipeline._util.addresses import DEFAULT_MAP_PORT, Host
from osm_pipeline.errors import TryLater

DEFAULT_PORT = 3000


@dataclass(frozen=True)
class Ports:
    dagster_host: Host
    dagster: int
    map_host: Host
    map: int


def choose_ports(dagster_host: Host, port: int | None, map_host: Host, map_port: int | None) -> Ports:
    default = 0 if map_port == DEFAULT_PORT else DEFAULT_PORT
    with (
        dagster_host.listen_by_default(port, default, "--port", TryLater) as first,
        map_host.listen_by_default(map_port, DEFAULT_MAP_PORT, "--map-port", TryLater) as second,
    ):
        return Ports(dagster_host, first.getsockname()[1], map_host, second.getsockname()[1])
