"""The address that a server of ours listens on, and the names under which it is reached."""

import errno
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from osm_pipeline.errors import PipelineError, UsageError

DEFAULT_MAP_PORT = 3001
_WHICH_HOST = "Give --host an address or a name of this machine, or 0.0.0.0 for all its IPv4 addresses."


@dataclass(frozen=True)
class Host:
    name: str  # as it was given
    address: IPv4Address | IPv6Address

    @classmethod
    def named(cls, name: str) -> "Host":
        """Raises UsageError unless a server on this machine can listen there."""
        address = address_in(name)
        if not address and not re.fullmatch(r"[\w.-]*[a-zA-Z][\w.-]*", name):
            raise UsageError(
                "--host takes only an address or a name, with no scheme and no port.", _WHICH_HOST
            )
        try:
            if not address:
                found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
                address = ip_address(min(found, key=lambda each: each[0])[4][0])  # IPv4 first
            host = cls(name.strip("[]").lower(), address)
            host._bind(0).close()
        except (socket.gaierror, UnicodeError):
            raise UsageError(f"Cannot listen on {name}: no address is known for it.", _WHICH_HOST) from None
        except OSError as error:
            faults = {errno.EADDRNOTAVAIL: "it is not this machine's", errno.EAFNOSUPPORT: "IPv6 is off here"}
            fault = faults.get(error.errno or 0, error.strerror)
            raise UsageError(f"Cannot listen on {name}: {fault}.", _WHICH_HOST) from None
        return host

    def listen(self, port: int, option: str, failure: type[PipelineError] = UsageError) -> socket.socket:
        """`option` is the one that chose the port. Port 0 is any free one."""
        try:
            return self._bind(port)
        except OSError as error:
            fault = "another program is using it" if error.errno == errno.EADDRINUSE else error.strerror
            raise failure(
                f"Cannot listen on port {port} of {self.name}: {fault}.", f"Choose another with {option}."
            ) from None

    def listen_by_default(
        self, asked: int | None, default: int, option: str, failure: type[PipelineError] = UsageError
    ) -> socket.socket:
        """A port that was asked for must be free. A default that is taken gives way to any free one."""
        if asked is None:
            with suppress(failure):
                return self.listen(default, option, failure)
        return self.listen(asked or 0, option, failure)

    def local_url(self, port: int) -> str:
        """For programs on this machine."""
        return url_of(str(LOOPBACK.address if self.address.is_unspecified else self.address), port)

    def url(self, port: int) -> str:
        """For whoever can reach it."""
        return url_of(own_name() if self.address.is_unspecified else self.name, port)

    def _bind(self, port: int) -> socket.socket:
        flags = socket.AI_NUMERICHOST
        family, *_, place = socket.getaddrinfo(str(self.address), port, flags=flags)[0]
        is_both = family == socket.AF_INET6 and self.address.is_unspecified and socket.has_dualstack_ipv6()
        return socket.create_server(place, family=family, dualstack_ipv6=is_both)


LOOPBACK = Host("127.0.0.1", IPv4Address("127.0.0.1"))


def address_in(text: str) -> IPv4Address | IPv6Address | None:
    """None for a name. An IPv4 address that is written as an IPv6 one becomes itself again."""
    with suppress(ValueError):
        address = ip_address(text.removeprefix("[").removesuffix("]"))
        return getattr(address, "ipv4_mapped", None) or address
    return None


def is_loopback(name: str) -> bool:
    return address.is_loopback if (address := address_in(name)) else name == "localhost"


def own_name() -> str:
    return socket.gethostname().lower()


def in_url(name: str) -> str:
    return f"[{name}]" if ":" in name else name


def url_of(name: str, port: int) -> str:
    return f"http://{in_url(name)}:{port}"
