"""Names the extra to install when an optional dependency is missing."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from osm_pipeline.errors import UsageError


def install_command(extra: str) -> str:
    """It names the extra's own packages, since pip would not find this project on PyPI."""
    from importlib.metadata import requires

    listed = (each.partition(";") for each in requires("osm-pipeline") or ())
    packages = (name.strip() for name, _, marker in listed if marker.strip() == f'extra == "{extra}"')
    return shlex.join(["pip", "install", *packages])


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Put it round the imports that the extra makes possible."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs the extra `{extra}`, which is not installed ({error}).",
            f"Install it with `{install_command(extra)}`.",
        ) from None
