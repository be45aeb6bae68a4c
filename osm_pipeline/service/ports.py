"""Chooses the ports of Dagster's UI and the map."""

import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from osm_pipeline.errors import TryLater

HOST = "127.0.0.1"
DEFAULT_PORT, DEFAULT_MAP_PORT = 3000, 3001


@dataclass(frozen=True)
class Ports:
    dagster: int
    map: int


def choose_ports(port: int | None, map_port: int | None) -> Ports:
    """A port that was asked for must be free. A default that is taken gives way to any free one."""
    first = _choose(port, DEFAULT_PORT, "--port", [map_port])
    return Ports(first, _choose(map_port, DEFAULT_MAP_PORT, "--map-port", [first]))


def _choose(asked: int | None, default: int, option: str, taken: Collection[int | None]) -> int:
    for candidate in (asked,) if asked else (default, 0, 0):
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as the servers do
            probe.bind((HOST, candidate))
            if (port := int(probe.getsockname()[1])) not in taken:
                return port
    raise TryLater(f"Port {asked or default} is not free.", f"Stop what uses it, or give another {option}.")
