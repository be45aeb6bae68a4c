"""A clock for polling that moves only when somebody sleeps, and a machine's clock that is wrong."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from osm_pipeline.operations import backup, polling
from osm_pipeline.sources.replication import retry
from osm_pipeline.store.database import Database


@contextmanager
def clock_off_by(days):
    """For the times that the store and the backups record."""

    def now(*_):
        return datetime.now(UTC) + timedelta(days=days)

    with patch.object(Database, "clock", now), patch.object(backup, "_now", now):
        yield


class Clock:
    def __init__(self, monkeypatch, now=None):
        self.now = now or time.time()
        self.on_sleep = lambda: None
        for module in (polling, retry):
            monkeypatch.setattr(module, "time", self)

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0.001)  # Less could be lost in rounding.
        self.on_sleep()
