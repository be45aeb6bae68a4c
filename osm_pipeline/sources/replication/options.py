"""Settings shared by feeds and downloads."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FeedOptions:
    """`timeout_seconds` bounds one silence of the server; the backoff doubles with each retry."""

    timeout_seconds: float = 60
    retries: int = 5
    backoff_seconds: float = 1
    cookie_file: Path | None = None
    max_unpacked_bytes: int = 4 << 30
