"""Chooses where Dagster's UI and the map listen."""

from contextlib import suppress
from dataclasses import dataclass
from socket import socket

from osm_pipeline._util.addresses import Host
from osm_pipeline.errors import TryLater

DEFAULT_PORT, DEFAULT_MAP_PORT = 3000, 3001


@dataclass(frozen=True)
class Ports:
    dagster_host: Host
    dagster: int
    map_host: Host
    map: int


def choose_ports(dagster_host: Host, port: int | None, map_host: Host, map_port: int | None) -> Ports:
    """A port that was asked for must be free. A default that is taken gives way to any free one."""
    default = 0 if map_port == DEFAULT_PORT else DEFAULT_PORT
    with (
        _listen(dagster_host, port, default, "--port") as first,
        _listen(map_host, map_port, DEFAULT_MAP_PORT, "--map-port") as second,
    ):
        return Ports(dagster_host, first.getsockname()[1], map_host, second.getsockname()[1])


def _listen(host: Host, asked: int | None, default: int, option: str) -> socket:
    if not asked:
        with suppress(TryLater):
            return host.listen(default, option, TryLater)
    return host.listen(asked or 0, option, TryLater)
