"""Names the extra to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from osm_pipeline.errors import UsageError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Put it round the imports that the extra makes possible."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs the extra `{extra}`, which is not installed ({error}).",
            f"Install it with `pip install 'osm-pipeline[{extra}]'`.",
        ) from None
