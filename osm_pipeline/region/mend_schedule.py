"""When a region was last mended from an extract, and when that is due again. It imports nothing slow."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.sources.location import name_of, parse_location
from osm_pipeline.store.state_file import State

_FIRST_PAUSE = timedelta(hours=1)


@dataclass(frozen=True)
class MendStatus:
    extract: str  # without its credentials
    mended_at: datetime | None  # None if it has not been since the load
    due_at: datetime | None  # None if the settings turn it off
    error: str | None  # why the latest attempt failed
    is_overdue: bool  # it has gone on failing for a whole period

    @property
    def failure(self) -> str | None:
        if not self.error:
            return None
        return (
            f"The region could not be mended from {self.extract}, so edits beyond its buffer may be missing. "
            f"{self.error}"
        )


def extract_for_mending(home: Home, state: State) -> str:
    """The setting, or else the name of the extract that was loaded."""
    assert state.region
    if not (given := home.settings.mend.extract):
        return state.region.extract
    return given if "://" in given else str(home.path / Path(given).expanduser())


def mend_status(home: Home, state: State) -> MendStatus | None:
    """None without a region."""
    if not (region := state.region) or not region.loaded_at:
        return None
    name, now = name_of(parse_location(extract_for_mending(home, state))), datetime.now(UTC)
    period = timedelta(days=home.settings.mend.every_days)
    # A time in the future comes from a wrong clock, and must not put it off.
    loaded_at = region.loaded_at if region.loaded_at <= now else now - period
    times = [each for each in (region.reconciled_at, state.mended_at) if each and loaded_at < each <= now]
    mended_at = max(times, default=None)
    if not period:
        return MendStatus(name, mended_at, None, None, False)
    last = mended_at or loaded_at
    due_at, attempt = last + period, state.mend_attempt
    if not attempt or attempt.extract != name or not last <= attempt.began_at <= now:
        return MendStatus(name, mended_at, due_at, None, False)
    retry_at = attempt.began_at + min(period, _FIRST_PAUSE * 2 ** min(attempt.number - 1, 20))
    return MendStatus(name, mended_at, retry_at, attempt.error, bool(attempt.error) and now > due_at + period)


def is_due(home: Home, state: State | None, *, is_held: bool) -> bool:
    """Never during a hold, which stops all changes from upstream."""
    if is_held or not state or state.damage or not state.position.feed or state.position.sequence is None:
        return False
    found = mend_status(home, state)
    return bool(found and found.due_at and found.due_at <= datetime.now(UTC))
